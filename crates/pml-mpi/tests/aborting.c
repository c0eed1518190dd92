// Jobs that end at once. Each rank first prints an unfinished line, and rank 0 also writes to the file in $LOG.
#include "scenario.h"

#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

static void give_up(int number) {
    (void)number;
    MPI_Abort(MPI_COMM_WORLD, 7);
}

static void complain(void) { fputs("an exit handler has run\n", stderr); }

static void *hold(void *stream) {
    flockfile(stream);
    pause();
    return NULL;
}

static void have_held(FILE *stream) {
    pthread_t thread;
    pthread_create(&thread, NULL, hold, stream);
    while (ftrylockfile(stream) == 0) funlockfile(stream), usleep(1000);
}

static void *finalize(void *nothing) {
    MPI_Finalize();
    return nothing;
}

int main(int argc, char **argv) {
    pthread_t thread;
    scenario = argv[argc - 1];
    if (is("early")) printf("rank %s starts", getenv("PMI_RANK"));
    // The others are then still inside `MPI_Init`.
    if (is("early") && atoi(getenv("PMI_RANK")) == 0) return sleep(1) + 7;
    start(MPI_THREAD_MULTIPLE);
    printf("rank %d is here", rank);
    if (is("orphan")) printf(" as %d\n", getpid());
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank != 0 || is("orphan")) return sleep(600);

    FILE *log = fopen(getenv("LOG"), "w");
    fputs("so far", log);
    atexit(complain);
    if (is("signal")) {
        signal(SIGSEGV, give_up);
        // The library has its lock as it copies this.
        MPI_Send(mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 64, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
    }
    if (is("locks") || is("fatal")) have_held(stdout), have_held(stderr), have_held(log), have_held(tmpfile());
    if (is("finalize")) pthread_create(&thread, NULL, finalize, NULL), usleep(100000);
    if (is("fatal")) MPI_Send(&rank, 1, MPI_INT, size, 0, MPI_COMM_WORLD);
    if (is("kill")) fflush(log), raise(SIGKILL);
    return MPI_Abort(MPI_COMM_WORLD, 7);
}
