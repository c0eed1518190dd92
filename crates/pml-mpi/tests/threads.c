#include <pthread.h>

#include "transcript.h"

enum { THREADS = 3, ROUNDS = 10, LONG = 40000 };

struct worker {
    pthread_t thread;
    MPI_Comm comm;
    int is_main;
    long own, shared;
};

/* Makes communicators and datatypes while the others do, and competes with them for the world's messages. */
static void *work(void *argument) {
    struct worker *worker = argument;
    int out[LONG], in[LONG];
    MPI_Is_thread_main(&worker->is_main);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Comm comm;
        MPI_Datatype type;
        MPI_Request request;
        MPI_Message message;
        int count = round % 2 ? LONG / 2 : 1;
        for (int i = 0; i < LONG; i++) out[i] = rank + round + i;
        MPI_Comm_dup(worker->comm, &comm);
        MPI_Type_vector(count, 1, 2, MPI_INT, &type);
        MPI_Type_commit(&type);
        MPI_Sendrecv(out, 1, type, right, 0, in, count, MPI_INT, left, 0, comm, MPI_STATUS_IGNORE);
        worker->own += in[count - 1];
        MPI_Type_free(&type);
        MPI_Comm_free(&comm);

        MPI_Issend(out, count, MPI_INT, right, 1, WORLD, &request);
        MPI_Mprobe(MPI_ANY_SOURCE, 1, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(in, LONG, MPI_INT, &message, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        worker->shared += in[0];
    }
    return NULL;
}

static int query(void *state, MPI_Status *status) { return (void)state, MPI_Status_set_cancelled(status, 0); }
static int release(void *state) { return ++*(int *)state, MPI_SUCCESS; }
static int cancel(void *state, int complete) { return (void)state, (void)complete, MPI_SUCCESS; }
static void *complete(void *request) { return MPI_Grequest_complete(request), NULL; }

int main(void) {
    struct worker workers[THREADS] = {0};
    MPI_Request request;
    pthread_t helper;
    long shared = 0;
    int released = 0;
    begin(MPI_THREAD_MULTIPLE);
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, &workers[i].comm);
    for (int i = 0; i < THREADS; i++) pthread_create(&workers[i].thread, NULL, work, &workers[i]);
    for (int i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        say("main %d, own %ld", workers[i].is_main, workers[i].own);
        shared += workers[i].shared;
    }
    MPI_Grequest_start(query, release, cancel, &released, &request);
    pthread_create(&helper, NULL, complete, request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    pthread_join(helper, NULL);
    say("shared %ld, released %d", shared, released);
    return end();
}
