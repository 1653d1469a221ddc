// Starts 50 teams of two threads, for loops so short that the master often does all the work before the other begins.
int main(void) {
    for (int round = 0; round < 50; round++) {
#pragma omp parallel for schedule(guided) num_threads(2)
        for (int nth = 0; nth < 100; nth++) asm volatile("");
    }
}
