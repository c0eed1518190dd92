#include <unistd.h>

#include "transcript.h"

#define SURVIVES(Kind, handle) say(#Kind " survives as an int: %d", MPI_##Kind##_fromint(MPI_##Kind##_toint(handle)) == handle)

static void phase(const char *name) {
    int initialized, finalized;
    MPI_Initialized(&initialized);
    MPI_Finalized(&finalized);
    printf("%s: initialized %d, finalized %d\n", name, initialized, finalized);
}

static void queries(void) {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int major, minor, length, level, flag, *bound;
    MPI_Get_version(&major, &minor), say("MPI %d.%d", major, minor);
    MPI_Abi_get_version(&major, &minor), say("ABI %d.%d", major, minor);
    MPI_Get_library_version(text, &length), say("a library's name: %d", length > 0 && length == (int)strlen(text));
    MPI_Get_processor_name(text, &length), say("on %s, of %d", text, length);
    MPI_Query_thread(&level), MPI_Is_thread_main(&flag), say("level %d, main %d", level, flag);
    MPI_Attr_get(WORLD, MPI_TAG_UB, &bound, &flag), say("a tag bound: %d", flag && *bound >= 32767);
    MPI_Comm_set_name(WORLD, "all of us"), MPI_Comm_get_name(WORLD, text, &length), say("%s, of %d", text, length);
    say("pcontrol %d", MPI_Pcontrol(1));

    double before = MPI_Wtime();
    usleep(2000);
    say("time passes: %d, in ticks: %d", MPI_Wtime() - before >= 0.002, MPI_Wtick() > 0 && MPI_Wtick() < 1);
}

static void memory(void) {
    int *numbers, size;
    void *detached;
    MPI_Aint first, last;
    MPI_Alloc_mem(1000 * sizeof *numbers, MPI_INFO_NULL, &numbers);
    MPI_Get_address(numbers, &first), MPI_Get_address(numbers + 999, &last);
    say("%ld apart: %d", MPI_Aint_diff(last, first), MPI_Aint_add(first, 3996) == last);
    fill(numbers, 1000 * sizeof *numbers, rank);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(numbers, 1000, MPI_INT, right, 0, WORLD);
    MPI_Recv(numbers, 1000, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&detached, &size);
    say("%x, through an automatic buffer: %d", digest(numbers, 1000 * sizeof *numbers), detached == MPI_BUFFER_AUTOMATIC);
    MPI_Free_mem(numbers);
}

static void handles(void) {
    MPI_Errhandler handler;
    MPI_Group group;
    MPI_Message message;
    MPI_Request request;
    MPI_Status status;
    int source, tag, error;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ABORT);
    MPI_Comm_get_errhandler(WORLD, &handler), say("the handler that was set: %d", handler == MPI_ERRORS_ABORT);
    MPI_Comm_group(WORLD, &group);
    MPI_Isend(NULL, 0, MPI_INT, right, 7, WORLD, &request);
    MPI_Mprobe(left, 7, WORLD, &message, &status);
    SURVIVES(Errhandler, handler), SURVIVES(Group, group), SURVIVES(Message, message), SURVIVES(Op, MPI_SUM);
    SURVIVES(Info, MPI_INFO_NULL), SURVIVES(Win, MPI_WIN_NULL), SURVIVES(Session, MPI_SESSION_NULL);
    SURVIVES(File, MPI_FILE_NULL);
    MPI_Mrecv(NULL, 0, MPI_INT, &message, &status);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Status_set_error(&status, MPI_ERR_PENDING);
    MPI_Status_get_source(&status, &source), MPI_Status_get_tag(&status, &tag), MPI_Status_get_error(&status, &error);
    say("source %d, tag %d, error %d", source, tag, error);
}

int main(void) {
    int is_first = strcmp(getenv("PMI_RANK"), "0") == 0;
    if (is_first) phase("before");
    begin(MPI_THREAD_FUNNELED);
    if (is_first) phase("during");
    queries();
    memory();
    handles();
    int code = end();
    if (is_first) phase("after");
    return code;
}
