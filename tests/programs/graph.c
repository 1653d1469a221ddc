// StarPU tasks with every kind of dependency. Each task's name says which tasks it waits for.
#include <starpu.h>

#if STARPU_MINOR_VERSION == 3
#define STARPU_NOFOOTPRINT 0
#endif

static void idle(void *buffers[], void *argument) {}

static struct starpu_codelet codelet = {.cpu_funcs = {idle}, .nbuffers = STARPU_VARIABLE_NBUFFERS};

static struct starpu_task *make(const char *name, starpu_data_handle_t data, enum starpu_data_access_mode mode) {
    struct starpu_task *task = starpu_task_create();
    task->cl = &codelet, task->name = name, task->destroy = 0;
    task->nbuffers = data != NULL, task->handles[0] = data, task->modes[0] = mode;
    return task;
}

static struct starpu_task *submit(struct starpu_task *task) { return starpu_task_submit(task) ? NULL : task; }

static void release(void *data) { starpu_data_release(data); }

/// Flags that change nothing, an asynchronous acquisition, and names that are not the task's own.
static void use_flags(void) {
    static struct starpu_perfmodel model = {.type = STARPU_HISTORY_BASED, .symbol = "n<kl"};
    static struct starpu_codelet with_model = {.cpu_funcs = {idle}, .nbuffers = STARPU_VARIABLE_NBUFFERS,
                                               .model = &model, .name = "hidden by the model"};
    static struct starpu_codelet with_name = {.cpu_funcs = {idle}, .nbuffers = STARPU_VARIABLE_NBUFFERS, .name = "o<n"};
    static unsigned char no[] = {0}, yes[] = {1};
    int value = 0;
    starpu_data_handle_t data;
    starpu_variable_data_register(&data, STARPU_MAIN_RAM, (uintptr_t)&value, sizeof value);
    starpu_iteration_push(7);
    submit(make("j<", data, STARPU_W));
    starpu_iteration_push(8);
    submit(make("k<j", data, STARPU_R | STARPU_NOFOOTPRINT));
    starpu_iteration_pop();
    submit(make("l<j", data, STARPU_R | STARPU_LOCALITY));
    starpu_iteration_pop();
    struct starpu_task *m = make("m<", data, STARPU_RW), *n = make(NULL, data, STARPU_RW);
    struct starpu_task *o = make(NULL, data, STARPU_R), *p = make("p<", data, STARPU_RW);
    m->handles_sequential_consistency = no, n->cl = &with_model, o->cl = &with_name;
    p->handles_sequential_consistency = yes;
    submit(m);
    // With nothing left to wait for, 1.4 destroys the acquisition's first task without submitting it.
    starpu_task_wait_for_all();
    starpu_data_acquire_cb(data, STARPU_RW, release, data);
    submit(n), submit(o);
    starpu_task_wait_for_all();
    starpu_data_set_sequential_consistency_flag(data, 0);
    submit(p);
    starpu_task_wait_for_all();
    starpu_data_unregister(data);
}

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
    // If f is just ending when h names it as a dependency, StarPU 1.4 can start h before g.
    starpu_task_wait_for_all();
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
    use_flags();
    starpu_shutdown();
}
