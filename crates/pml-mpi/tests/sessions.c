/* Sessions before the world, beside it and after it. */

#include "transcript.h"

static MPI_Session open_session(MPI_Comm *all) {
    MPI_Session session;
    MPI_Group group;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "org.example.all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, all);
    MPI_Group_free(&group);
    return session;
}

static void count_ranks(const char *when) {
    MPI_Comm all;
    MPI_Session session = open_session(&all);
    int count = 1, is_initialized;
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, all);
    MPI_Comm_rank(all, &rank);
    MPI_Initialized(&is_initialized);
    if (rank == 0) printf("%d ranks %s the world; initialized: %d\n", count, when, is_initialized);
    MPI_Comm_disconnect(&all);
    MPI_Session_finalize(&session);
}

static int complaints;
static void complain(MPI_Session *session, int *code, ...) { (void)session, (void)code, complaints++; }

static void process_sets(MPI_Session session) {
    char text[MPI_MAX_PSET_NAME_LEN];
    MPI_Errhandler handler;
    MPI_Group group;
    for (int place = 0, flag, room; place < 2; place++) {
        MPI_Info info;
        MPI_Session_get_nth_pset(session, MPI_INFO_NULL, place, (room = sizeof text, &room), text);
        say("%s", text);
        MPI_Session_get_pset_info(session, text, &info);
        MPI_Info_get_string(info, "mpi_size", (room = sizeof text, &room), text, &flag);
        say("has %s", text);
        MPI_Info_free(&info);
    }
    MPI_Session_create_errhandler(complain, &handler);
    MPI_Session_set_errhandler(session, handler);
    MPI_Errhandler_free(&handler);
    MPI_Session_call_errhandler(session, MPI_ERR_OTHER);
    MPI_Group_from_session_pset(session, "mpi://NOWHERE", &group);
    say("%d complaints", complaints);
}

static void two_groups(MPI_Session session, MPI_Comm all) {
    MPI_Group whole, halves[2];
    MPI_Comm inter;
    void *detached;
    int sum, length;
    MPI_Comm_group(all, &whole);
    for (int half = 0; half < 2; half++) MPI_Group_range_incl(whole, 1, (int[][3]){{half, size - 1, 2}}, &halves[half]);
    MPI_Intercomm_create_from_groups(halves[rank % 2], 1, halves[1 - rank % 2], 1, "halves", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &inter);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, inter);
    say("the other half comes to %d", sum);

    MPI_Session_attach_buffer(session, MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(&rank, 1, MPI_INT, right, 0, all);
    MPI_Recv(&sum, 1, MPI_INT, left, 0, all, MPI_STATUS_IGNORE);
    MPI_Session_flush_buffer(session);
    MPI_Session_detach_buffer(session, &detached, &length);
    say("%d came through the session's buffer", sum);
    MPI_Comm_free(&inter);
    MPI_Group_free(&whole), MPI_Group_free(&halves[0]), MPI_Group_free(&halves[1]);
}

int main(void) {
    MPI_Comm all;
    count_ranks("before");
    MPI_Session session = open_session(&all);
    begin(MPI_THREAD_SINGLE);
    process_sets(session);
    two_groups(session, all);
    end();
    MPI_Comm_disconnect(&all);
    MPI_Session_finalize(&session);
    count_ranks("after");
    return 0;
}
