// Two ranks exchange messages of every length and mode, under some restriction.
#include "scenario.h"

#include <fenv.h>
#include <linux/capability.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

enum { LONGEST = 4 << 20 };
static char out[LONGEST], in[LONGEST];

static void exchange(void) {
    static char letter;
    for (int len = 1; len <= LONGEST; len += len / 2 + 1) {
        for (int mode = 0; mode < 4; mode++) {
            MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
            memset(out, ++letter, len);
            MPI_Irecv(in, len, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[0]);
            if (mode < 2) (mode ? MPI_Ssend : MPI_Send)(out, len, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
            else (mode > 2 ? MPI_Issend : MPI_Isend)(out, len, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &requests[1]);
            MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
            MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
            CHECK(memcmp(in, out, len) == 0);
        }
    }
}

// Root may read any process, so this stands for an ordinary user.
static void drop_capabilities(void) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[2] = {0};
    CHECK(syscall(SYS_capset, &header, none) == 0);
}

int main(int argc, char **argv) {
    scenario = argv[argc - 1];
    drop_capabilities();
    if (is("undumpable")) prctl(PR_SET_DUMPABLE, 0);
    if (is("file-size")) setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
    if (is("traps")) fesetround(FE_UPWARD), feenableexcept(FE_ALL_EXCEPT);
    int traps = fegetexcept(), rounding = fegetround();
    start(MPI_THREAD_SINGLE);
    CHECK(!fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT));
    if (is("undumpable-unconnected")) {
        if (rank == 1) prctl(PR_SET_DUMPABLE, 0);
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Sendrecv(out, 16384, MPI_BYTE, 1 - rank, 0, in, 16384, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    exchange();
    if (is("undumpable-later")) prctl(PR_SET_DUMPABLE, 0), exchange();

    // The receiver comes too late to read it in place.
    if (is("undumpable-in-mid-send")) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == 0) MPI_Isend(out, LONGEST, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request), prctl(PR_SET_DUMPABLE, 0);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1) MPI_Irecv(in, LONGEST, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &request);
        MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
        CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
        // The receiver lives on, and the sender must hear all the same.
        return rank == 0 ? 42 : sleep(600);
    }
    MPI_Finalize();
    CHECK(fegetexcept() == traps && fegetround() == rounding && !fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT));
    return 0;
}
