/* Partitioned sends round a ring. */

#include "transcript.h"

enum { PARTITIONS = 8, MOST = 6000 };
static int out[PARTITIONS * MOST * 2], in[PARTITIONS * MOST];

/* Each partition has `count` ints, which are sent from every other place if `stride` is 2. */
static void exchange(int count, int stride) {
    MPI_Datatype spaced;
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Type_create_resized(MPI_INT, 0, stride * sizeof(int), &spaced);
    MPI_Type_commit(&spaced);
    MPI_Psend_init(out, PARTITIONS, count, spaced, right, 4, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Precv_init(in, PARTITIONS / 4, 4 * count, MPI_INT, left, 4, WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Type_free(&spaced);
    for (int round = 0, arrived; round < 3; round++) {
        int odd[] = {7, 1, 3};
        fill(out, sizeof out, 10 * rank + round);
        MPI_Startall(2, requests);
        MPI_Pready_list(LENGTH(odd), odd, requests[0]);
        MPI_Pready_range(4, 6, requests[0]);
        MPI_Pready(2, requests[0]);
        MPI_Pready(0, requests[0]);
        do MPI_Parrived(requests[1], 1, &arrived);
        while (!arrived);
        say("its second half: %x", digest(in + 4 * count, 4 * count * sizeof(int)));
        statuses[1].MPI_ERROR = 99;
        MPI_Waitall(2, requests, statuses);
        say("from %d, tag %d, error %d: %x", statuses[1].MPI_SOURCE, statuses[1].MPI_TAG, statuses[1].MPI_ERROR, digest(in, sizeof in));
    }
    MPI_Request_free(&requests[0]);
    MPI_Request_free(&requests[1]);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    exchange(3, 1);
    exchange(MOST, 1);
    exchange(MOST, 2);
    return end();
}
