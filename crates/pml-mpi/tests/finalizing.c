// Finalizing late in a process's or a thread's life, and what a rank may do afterwards. Rank 0 prints "finalized".
#include "scenario.h"

#include <pthread.h>
#include <sys/wait.h>

static _Atomic int is_due, has_begun;
static pthread_key_t key;

// It makes a first connection, sleeps in a wait, looks up an error and logs a warning.
static void finish(void) {
    int one = 1, sum = 0, len;
    char text[MPI_MAX_ERROR_STRING];
    if (!is_due) return;
    is_due = 0;
    if (rank == 0) usleep(20000);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Error_string(MPI_Send(&one, 1, MPI_INT, size, 0, MPI_COMM_WORLD), text, &len);
    CHECK(sum == size && strstr(text, "there is no rank"));
    MPI_Send(&one, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD);
    CHECK(MPI_Finalize() == MPI_SUCCESS);
    if (rank == 0) puts("finalized");
}

__attribute__((destructor)) static void finish_in_destructor(void) { finish(); }

static void finish_with_thread(void *value) {
    (void)value;
    finish();
}

// Whatever the library keeps for this thread exists from here on, and is destroyed before `finish` runs.
static void *begin(void *argument) {
    start(MPI_THREAD_MULTIPLE);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Send(&rank, 1, MPI_INT, 1, 0, MPI_COMM_SELF);
    is_due = has_begun = 1;
    if (argument) pthread_setspecific(key, argument);
    return NULL;
}

static void fork_workers(void) {
    int status;
    for (int worker = 0; worker < 16; worker++)
        if (fork() == 0) exit(0);
    for (int worker = 0; worker < 16; worker++) CHECK(wait(&status) > 0 && status == 0);
}

int main(int argc, char **argv) {
    pthread_t thread;
    scenario = argv[argc - 1];
    if (is("thread")) {
        pthread_key_create(&key, finish_with_thread);
        pthread_create(&thread, NULL, begin, &key);
        // UCX cannot start without the first thread, as /proc/self/net goes with that.
        while (!has_begun) usleep(1000);
        // The process ends with its last thread, so none of the library's may be left.
        pthread_exit(NULL);
    }
    if (is("early-atexit")) atexit(finish);
    begin(NULL);
    if (is("atexit") || is("last-thread")) atexit(finish);
    if (is("last-thread")) pthread_exit(NULL);
    if (is("atexit") || is("early-atexit") || is("destructor")) return 0;

    finish();
    fflush(stdout);
    if (is("fork")) fork_workers();
    if (is("exec") && rank == 0) execlp("true", "true", (char *)NULL);
    if (is("exec")) _exit(0);
    if (is("fail") && rank == 1) return 3;
    if (is("fail")) sleep(2), printf("rank %d has written its results\n", rank);
    return 0;
}
