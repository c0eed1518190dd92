/* Rank 1 of three dies between the moment that TCP connects rank 0 to it and their first word. */

#include "scenario.h"

#include <errno.h>
#include <mpi-ext.h>
#include <poll.h>
#include <signal.h>
#include <sys/syscall.h>

struct sockaddr;
static int victim, has_struck;

/* The fabric's library calls this one. */
int connect(int socket, const struct sockaddr *address, socklen_t length) {
    int result = syscall(SYS_connect, socket, address, length), error = errno;
    if (victim && !has_struck) {
        struct pollfd end = {.fd = syscall(SYS_pidfd_open, victim, 0), .events = POLLIN};
        CHECK(kill(victim, SIGKILL) == 0 && poll(&end, 1, -1) == 1);
        has_struck = 1;
    }
    errno = error;
    return result;
}

int main(void) {
    int pid = getpid();
    start(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    // By way of rank 2, so that the two stay strangers.
    if (rank != 1) MPI_Recv(&pid, 1, MPI_INT, rank ? 1 : 2, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank != 0) MPI_Ssend(&pid, 1, MPI_INT, rank == 1 ? 2 : 0, 0, MPI_COMM_WORLD);
    if (rank == 1) pause();
    if (rank == 0) {
        victim = pid;
        CHECK(MPI_Ssend(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD) == MPIX_ERR_PROC_FAILED && has_struck);
    }
    MPI_Finalize();
    puts("survived");
}
