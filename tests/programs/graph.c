// StarPU tasks with every kind of dependency. Each task's name says which tasks it waits for.
#include <starpu.h>

static void idle(void *buffers[], void *argument) {}

static struct starpu_codelet codelet = {.cpu_funcs = {idle}, .nbuffers = STARPU_VARIABLE_NBUFFERS};

static struct starpu_task *make(const char *name, starpu_data_handle_t data, enum starpu_data_access_mode mode) {
    struct starpu_task *task = starpu_task_create();
    task->cl = &codelet, task->name = name, task->destroy = 0;
    task->nbuffers = data != NULL, task->handles[0] = data, task->modes[0] = mode;
    return task;
}

static struct starpu_task *submit(struct starpu_task *task) { return starpu_task_submit(task) ? NULL : task; }

/// Submits many tasks, and prints the nanoseconds that one takes.
static void measure(int tasks, starpu_data_handle_t data) {
    double start = starpu_timing_now();
    for (int nth = 0; nth < tasks; nth++) submit(make("idle", data, STARPU_RW));
    starpu_task_wait_for_all();
    printf("%f\n", (starpu_timing_now() - start) * 1000 / tasks);
}

int main(int argc, char **argv) {
    int value = 0;
    starpu_data_handle_t data;
    if (starpu_init(NULL)) return 1;
    starpu_variable_data_register(&data, STARPU_MAIN_RAM, (uintptr_t)&value, sizeof value);
    if (argc > 1) measure(atoi(argv[1]), data);
    submit(make("a<", data, STARPU_W));
    submit(make("b<a", data, STARPU_R));
    submit(make("c<a", data, STARPU_R));
    submit(make("d<bc", data, STARPU_RW | STARPU_COMMUTE));
    submit(make("e<bc", data, STARPU_RW | STARPU_COMMUTE));
    starpu_data_acquire(data, STARPU_RW);
    starpu_data_release(data);
    struct starpu_task *f = submit(make("f<de", data, STARPU_RW));
    starpu_data_unregister(data);
    starpu_variable_data_register(&data, STARPU_MAIN_RAM, (uintptr_t)&value, sizeof value);
    struct starpu_task *g = submit(make("g<", data, STARPU_W));
    starpu_data_set_sequential_consistency_flag(data, 0);
    struct starpu_task *h = make("h<fg", NULL, 0), *i = make("i<h", data, STARPU_R);

    h->use_tag = i->use_tag = 1, h->tag_id = 1, i->tag_id = 2;
    starpu_task_declare_deps(h, 2, f, g);
    starpu_tag_declare_deps(2, 1, (starpu_tag_t)1);
    submit(h), submit(i);
    starpu_task_wait_for_all();
    starpu_data_unregister(data);
    starpu_shutdown();
}
