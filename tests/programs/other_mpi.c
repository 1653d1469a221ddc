// An MPI that rtrace has never heard of, and with -DPROGRAM a program that calls it.
#ifndef PROGRAM
int MPI_Init(void) { return 0; }
int MPI_Send(void) { return 0; }
int MPI_Finalize(void) { return 0; }
#else
int MPI_Init(void), MPI_Send(void), MPI_Finalize(void);
int main(void) { return MPI_Init() + MPI_Send() + MPI_Finalize(); }
#endif
