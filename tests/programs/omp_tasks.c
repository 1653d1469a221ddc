// A graph of OpenMP tasks. Each calls a function whose name has its own letter, and then those of its predecessors.
#include <unistd.h>

static const char *volatile last;

#define STEP(name) \
    __attribute__((noinline)) void task_##name(void) { usleep(3000), last = #name; }

STEP(a_) STEP(b_a) STEP(c_a) STEP(d_bc) STEP(e_) STEP(f_de) STEP(g_f) STEP(h_f) STEP(i_gh) STEP(j_i) STEP(k_) STEP(l_k)
STEP(m_j) STEP(n_) STEP(o_m)

int x, y, z;

int main(void) {
#pragma omp parallel num_threads(2)
#pragma omp single
    {
#pragma omp task depend(out : x)
        task_a_();
#pragma omp task depend(in : x)
        task_b_a();
#pragma omp task depend(in : x)
        task_c_a();
#pragma omp task depend(inout : x)
        task_d_bc();
#pragma omp task depend(out : y)
        task_e_();
        // A predecessor counts even if it has ended.
        usleep(30000);
#pragma omp task depend(in : x, y) depend(out : z)
        task_f_de();
#pragma omp task depend(mutexinoutset : z)
        task_g_f();
#pragma omp task depend(mutexinoutset : z)
        task_h_f();
#pragma omp task depend(in : z)
        task_i_gh();
#pragma omp task depend(out : z)
        {
            // Only siblings depend on each other.
#pragma omp task depend(out : x)
            task_k_();
#pragma omp task depend(in : x)
            task_l_k();
#pragma omp taskwait
            task_j_i();
        }
#pragma omp task depend(inout : z)
        task_m_j();
#pragma omp taskloop num_tasks(3)
        for (int nth = 0; nth < 3; nth++) task_n_();
#pragma omp task depend(in : z)
        task_o_m();
    }
}
