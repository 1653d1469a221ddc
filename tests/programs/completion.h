// Every way of completing an array of requests.
#pragma once
#include "expect.h"

enum { WAIT, TEST, WAITALL, TESTALL, WAITANY, TESTANY, WAITSOME, TESTSOME, WAYS_TO_COMPLETE };

static inline void complete(int way, int ignore, int count, MPI_Request *requests) {
    MPI_Status *kept = calloc(count + 1, sizeof *kept), *statuses = ignore ? MPI_STATUSES_IGNORE : kept;
    int *indices = calloc(count + 1, sizeof *indices), flag = 0, index = 0;
    if (way == WAITALL) MPI_Waitall(count, requests, statuses);
    while (way == TESTALL && !flag) MPI_Testall(count, requests, &flag, statuses);
    for (int at = count - 1; at >= 0; at--) {
        if (way == WAIT) MPI_Wait(&requests[at], statuses);
        for (flag = 0; way == TEST && !flag;) MPI_Test(&requests[at], &flag, statuses);
    }
    while (way == WAITANY && index != MPI_UNDEFINED) MPI_Waitany(count, requests, &index, statuses);
    while (way == TESTANY && !(flag && index == MPI_UNDEFINED)) MPI_Testany(count, requests, &index, &flag, statuses);
    while (way == WAITSOME && index != MPI_UNDEFINED) MPI_Waitsome(count, requests, &index, indices, statuses);
    while (way == TESTSOME && index != MPI_UNDEFINED) MPI_Testsome(count, requests, &index, indices, statuses);
    free(kept), free(indices);
}
