// Starts threads, and joins them in another order, from another thread, and not at all.
#include <pthread.h>
#include <unistd.h>

#include <thread>

extern "C" void work() { usleep(1000); }

int main() {
    std::thread first(work), second(work);
    second.join();
    std::thread third([&] { first.join(); });
    third.join();
    std::thread(work).detach();

    int pipe_ends[2];
    pthread_t waiting;
    pipe(pipe_ends);
    pthread_create(
        &waiting, nullptr, [](void *end) { return read(*static_cast<int *>(end), end, 1), end; }, pipe_ends);
    pthread_tryjoin_np(waiting, nullptr);
    usleep(50000);
}
