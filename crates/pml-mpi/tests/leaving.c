// With a session in the process, the library outlives what the program has ended. It must still give memory back.
#include "scenario.h"

enum { LONG = 4 << 20 };
static char data[LONG], room[LONG + MPI_BSEND_OVERHEAD];

static MPI_Session open_session(MPI_Comm *all) {
    MPI_Session session;
    MPI_Group group;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, all);
    MPI_Comm_rank(*all, &rank);
    return session;
}

// One rank is late, and neither keeps a request. Detaching waits anyway, so a disconnect is tried without a buffer.
static void transfer(MPI_Comm comm) {
    MPI_Request request;
    if (rank == !is("disconnect")) usleep(100000);
    if (rank == 0) {
        memset(data, 1, LONG);
        if (!is("disconnect")) MPI_Bsend(data, LONG, MPI_CHAR, 1, 0, comm);
        MPI_Isend(data, LONG, MPI_CHAR, 1, 1, comm, &request);
    } else {
        if (!is("disconnect")) MPI_Recv(room, LONG, MPI_CHAR, 0, 0, comm, MPI_STATUS_IGNORE);
        MPI_Irecv(data, LONG, MPI_CHAR, 0, 1, comm, &request);
    }
    MPI_Request_free(&request);
}

int main(int argc, char **argv) {
    MPI_Comm all;
    MPI_Session session = open_session(&all);
    scenario = argv[argc - 1];
    if (is("world")) {
        start(MPI_THREAD_SINGLE);
        MPI_Buffer_attach(room, rank ? 0 : sizeof room);
        transfer(MPI_COMM_WORLD);
        MPI_Finalize();
    } else if (!is("failure")) {
        MPI_Comm_attach_buffer(all, room, rank ? 0 : sizeof room);
        transfer(all);
        is("disconnect") ? MPI_Comm_disconnect(&all) : MPI_Session_finalize(&session);
    }
    if (rank == 0) memset(data, 2, LONG), memset(room, 2, LONG);
    CHECK(rank == 0 || is("failure") || (data[LONG - 1] == 1 && room[LONG - 1] == !is("disconnect")));
    if (session != MPI_SESSION_NULL) MPI_Session_finalize(&session);
    if (is("failure") && rank == 1) open_session(&all);
    return is("failure") ? 3 : 0;
}
