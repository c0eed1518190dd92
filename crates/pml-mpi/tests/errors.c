#include "transcript.h"

static int class_of(int code) { return MPI_Error_class(code, &code), code; }

#define TRY(call) say("%s: class %d", #call, class_of(call))

static void handler(MPI_Comm *comm, int *code, ...) { say("handled %d, on the world: %d", class_of(*code), *comm == WORLD); }

static void bad_arguments(void) {
    MPI_Datatype type;
    MPI_Group group;
    MPI_Comm world = WORLD;
    MPI_Request request = MPI_REQUEST_NULL;
    int data[4] = {0};
    TRY(MPI_Send(data, -1, MPI_INT, 0, 0, WORLD));
    TRY(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
    TRY(MPI_Send(data, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
    TRY(MPI_Send(data, 1, MPI_INT, size, 0, WORLD));
    TRY(MPI_Send(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
    TRY(MPI_Send(data, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD));
    TRY(MPI_Send(data, 1, MPI_INT, 0, 0x7fffffff, WORLD));
    TRY(MPI_Send(data, 1, MPI_INT, 0, 0, MPI_COMM_NULL));
    TRY(MPI_Bsend(data, 1, MPI_INT, 0, 0, WORLD));
    TRY(MPI_Irecv(data, 1, MPI_INT, size, 0, WORLD, &request));
    TRY(MPI_Irecv(data, 1, MPI_INT, 0, -9, WORLD, &request));
    TRY(MPI_Irecv(data, 1, MPI_INT, 0, 0, WORLD, NULL));
    TRY(MPI_Start(&request));
    TRY(MPI_Request_free(&request));
    TRY(MPI_Type_contiguous(-1, MPI_INT, &type));
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    TRY(MPI_Send(data, 1, type, 0, 0, WORLD));
    MPI_Type_free(&type);
    TRY(MPI_Type_free(&(MPI_Datatype){MPI_INT}));
    TRY(MPI_Comm_free(&world));
    MPI_Comm_group(WORLD, &group);
    TRY(MPI_Group_incl(group, 1, &size, &group));
    TRY(MPI_Group_size(MPI_GROUP_NULL, data));
    TRY(MPI_Bcast(data, 1, MPI_INT, size, WORLD));
    TRY(MPI_Allreduce(data, data + 2, 1, MPI_INT, MPI_OP_NULL, WORLD));
    TRY(MPI_Allreduce(data, data, 1, MPI_INT, MPI_SUM, WORLD));
    TRY(MPI_Alltoall(&rank, 1, MPI_CHAR, &rank, 1, MPI_CHAR, WORLD));
    TRY(MPI_Error_class(MPI_ERR_LASTCODE, data));
    TRY(MPI_Allreduce(data, data + 2, 1, MPI_DOUBLE, MPI_BAND, WORLD));
}

static void truncation(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    int sent[2] = {1, 2}, data[3] = {0};
    MPI_Isend(sent, 2, MPI_INT, right, 0, WORLD, requests);
    TRY(MPI_Recv(data, 1, MPI_INT, left, 0, WORLD, statuses));
    say("from %d, and untouched beyond: %d", statuses[0].MPI_SOURCE, data[1] == 0);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    for (int i = 0; i < 2; i++) MPI_Irecv(data + 2 * i, 2 - i, MPI_INT, left, 0, WORLD, &requests[i]);
    for (int i = 0; i < 2; i++) MPI_Send(sent, 2, MPI_INT, right, 0, WORLD);
    TRY(MPI_Waitall(2, requests, statuses));
    say("in the statuses: %d %d", class_of(statuses[0].MPI_ERROR), class_of(statuses[1].MPI_ERROR));
}

static void our_own(void) {
    char text[MPI_MAX_ERROR_STRING];
    MPI_Errhandler ours;
    MPI_Comm heir;
    int class, code;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "out of cheese");
    MPI_Error_string(code, text, &(int){0});
    say("%s, in its class: %d", text, class_of(code) == class);
    MPI_Comm_create_errhandler(handler, &ours);
    MPI_Comm_set_errhandler(WORLD, ours);
    MPI_Errhandler_free(&ours);
    MPI_Comm_dup(WORLD, &heir);
    MPI_Send(text, 1, MPI_CHAR, size, 0, heir);
    TRY(MPI_Comm_call_errhandler(WORLD, MPI_ERR_OTHER));
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    bad_arguments();
    truncation();
    our_own();
    return end();
}
