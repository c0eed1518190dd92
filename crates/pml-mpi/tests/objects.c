/* Attributes, info objects, hints, added errors and the buffers of buffered sends. */

#include <stdint.h>

#include "transcript.h"

static int refusal;

static int copy(MPI_Comm comm, int key, void *step, void *old, void *new, int *flag) {
    (void)comm, (void)key;
    *(intptr_t *)new = (intptr_t)old + (intptr_t)step, *flag = 1;
    return refusal;
}

static int delete(MPI_Comm comm, int key, void *value, void *step) {
    (void)comm, (void)key, (void)step;
    if (!refusal) say("deleting %ld", (intptr_t)value);
    return refusal;
}

static int delete_from_type(MPI_Datatype type, int key, void *value, void *step) {
    (void)type;
    return delete(MPI_COMM_NULL, key, value, step);
}

static void say_attribute(MPI_Comm comm, int key) {
    intptr_t value = -1;
    int flag;
    MPI_Comm_get_attr(comm, key, &value, &flag);
    say("attribute %ld", flag ? value : -1);
}

static void attributes(void) {
    int counted, kept, dropped, flag;
    intptr_t value;
    MPI_Comm first, second;
    MPI_Request request;
    MPI_Comm_create_keyval(copy, delete, &counted, (void *)100);
    MPI_Keyval_create(MPI_DUP_FN, MPI_NULL_DELETE_FN, &kept, NULL);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &dropped, NULL);
    MPI_Comm_dup(WORLD, &first);
    MPI_Comm_set_errhandler(first, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Comm_set_attr(first, counted, (void *)1);
    MPI_Comm_set_attr(first, counted, (void *)2);
    MPI_Attr_put(first, kept, (void *)3);
    MPI_Comm_set_attr(first, dropped, (void *)4);
    MPI_Comm_idup(first, &second, &request);
    MPI_Comm_delete_attr(first, kept);
    for (flag = 0; !flag;) MPI_Request_get_status(request, &flag, MPI_STATUS_IGNORE);
    MPI_Allreduce(&rank, &flag, 1, MPI_INT, MPI_SUM, second);
    MPI_Waitany(1, &request, &flag, MPI_STATUS_IGNORE);
    say_attribute(first, kept), say_attribute(second, kept), say_attribute(second, counted), say_attribute(second, dropped);
    MPI_Comm_free(&second);
    refusal = MPI_ERR_OTHER;
    say("refused: %d", MPI_Comm_dup(first, &second) != MPI_SUCCESS);
    say("refused: %d", MPI_Comm_delete_attr(first, counted) != MPI_SUCCESS);
    refusal = MPI_SUCCESS;
    MPI_Comm_free_keyval(&(int){counted});
    MPI_Comm_free_keyval(&counted);
    MPI_Comm_free(&first);

    MPI_Datatype type, twin;
    MPI_Type_create_keyval(MPI_TYPE_DUP_FN, delete_from_type, &kept, NULL);
    MPI_Type_contiguous(2, MPI_INT, &type);
    MPI_Type_set_attr(type, kept, (void *)5);
    MPI_Type_dup(type, &twin);
    MPI_Type_get_attr(twin, kept, &value, &flag);
    say("the twin has %ld, and the key is now %d", value, counted);
    MPI_Type_delete_attr(twin, kept);
    MPI_Type_free(&twin);
    MPI_Type_free(&type);
}

/* It runs inside MPI_Finalize, after the transcript has been printed. */
static int last_words(MPI_Comm comm, int key, void *value, void *step) {
    (void)comm, (void)key, (void)step;
    int is_finalized, sum;
    MPI_Finalized(&is_finalized);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    if (rank == 0) printf("%s, with a sum of %d; finalized: %d\n", (char *)value, sum, is_finalized);
    return MPI_SUCCESS;
}

static void at_finalize(MPI_Comm comm, char *words) {
    int key;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, last_words, &key, NULL);
    MPI_Comm_set_attr(comm, key, words);
}

static void say_value(MPI_Info info, const char *key, int room) {
    char value[MPI_MAX_INFO_VAL] = "";
    int flag;
    MPI_Info_get_string(info, key, &room, value, &flag);
    say("%s: found %d, needs %d: %s", key, flag, room, value);
}

static void infos(MPI_Info early) {
    char key[MPI_MAX_INFO_KEY];
    int count;
    MPI_Info twin, used;
    MPI_Comm comm;
    MPI_Info_set(early, "gone", "soon");
    MPI_Info_set(early, "mpi_assert_no_any_tag", "true");
    MPI_Info_dup(early, &twin);
    MPI_Info_delete(twin, "gone");
    MPI_Info_get_nkeys(twin, &count);
    MPI_Info_get_nthkey(twin, 1, key);
    say("%d keys, with %s", count, key);
    say_value(twin, "latin-1", 0), say_value(twin, "latin-1", 3), say_value(twin, "gone", 9);
    MPI_Comm_dup_with_info(WORLD, twin, &comm);
    MPI_Info_set(twin, "mpi_assert_no_any_source", "true");
    MPI_Comm_set_info(comm, twin);
    MPI_Comm_get_info(comm, &used);
    say_value(used, "mpi_assert_no_any_tag", 9), say_value(used, "mpi_assert_no_any_source", 9);
    say_value(used, "mpi_assert_exact_length", 9), say_value(used, "latin-1", 9);
    MPI_Info_get(early, "latin-1", sizeof key - 1, key, &count);
    say("the bytes are kept: %d", !strcmp(key, "caf\xe9"));
    MPI_Info_free(&twin);

    MPI_Comm_split_type(WORLD, rank == 1 ? MPI_UNDEFINED : MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &comm);
    count = -1;
    if (comm != MPI_COMM_NULL) MPI_Comm_rank(comm, &count);
    say("rank %d on the host", count);
}

static void added_errors(void) {
    char text[MPI_MAX_ERROR_STRING];
    int class, code, found, length;
    MPI_Add_error_class(&class);
    MPI_Add_error_code(class, &code);
    MPI_Add_error_string(code, "the kettle is cold");
    MPI_Error_class(code, &found);
    MPI_Error_string(code, text, &length);
    say("%s, of its class: %d", text, found == class);
    say("too soon: %d", MPI_Remove_error_class(class) != MPI_SUCCESS);
    say("in order: %d", MPI_Remove_error_string(code) || MPI_Remove_error_code(code) || MPI_Remove_error_class(class));
}

/* Only the communicator has a buffer, and only for one message at a time. */
static void buffers(void) {
    enum { LONG = 1 << 20 };
    static char room[LONG + MPI_BSEND_OVERHEAD], out[LONG], in[LONG];
    void *detached;
    int length;
    MPI_Comm comm;
    MPI_Request requests[2];
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_attach_buffer(comm, room, sizeof room);
    for (int round = 0; round < 2; round++) {
        fill(out, LONG, rank + round);
        MPI_Bsend(out, LONG, MPI_CHAR, right, 0, comm);
        MPI_Barrier(WORLD);
        MPI_Irecv(in, LONG, MPI_CHAR, left, 0, comm, requests);
        requests[1] = MPI_REQUEST_NULL;
        round ? MPI_Comm_flush_buffer(comm) : MPI_Comm_iflush_buffer(comm, requests + 1);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        say("buffered %x", digest(in, LONG));
    }
    MPI_Comm_detach_buffer(comm, &detached, &length);
    say("detached %d of it: %d", length, detached == room);
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    MPI_Bsend(out, LONG, MPI_CHAR, right, 0, comm);
    MPI_Irecv(in, LONG, MPI_CHAR, left, 0, comm, requests);
    MPI_Buffer_flush();
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&detached, &length);
}

int main(void) {
    MPI_Info early;
    MPI_Info_create(&early);
    MPI_Info_set(early, "latin-1", "caf\xe9");
    begin(MPI_THREAD_MULTIPLE);
    attributes();
    infos(early);
    added_errors();
    buffers();
    at_finalize(MPI_COMM_SELF, "second"), at_finalize(MPI_COMM_SELF, "first");
    return end();
}
