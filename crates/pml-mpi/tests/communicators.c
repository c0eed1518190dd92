#include "transcript.h"

static MPI_Group everyone;

static void say_group(const char *what, MPI_Group group) {
    char list[256] = "";
    int members, ours, likeness, world_rank;
    MPI_Group_size(group, &members);
    MPI_Group_rank(group, &ours);
    MPI_Group_compare(group, everyone, &likeness);
    for (int member = 0; member < members; member++) {
        MPI_Group_translate_ranks(group, 1, &member, everyone, &world_rank);
        sprintf(strchr(list, 0), " %d", world_rank);
    }
    say("%s: rank %d, likeness %d, of%s", what, ours, likeness, list);
}

/* Describes it, uses it, and frees it. */
static void try(const char *what, MPI_Comm comm) {
    MPI_Group group;
    MPI_Request request;
    int inter, ours, others, likeness, sum, heard = -1;
    if (comm == MPI_COMM_NULL) return say("%s: null", what);
    MPI_Comm_test_inter(comm, &inter);
    MPI_Comm_rank(comm, &ours);
    MPI_Comm_compare(comm, WORLD, &likeness);
    (inter ? MPI_Comm_remote_size : MPI_Comm_size)(comm, &others);
    (inter ? MPI_Comm_remote_group : MPI_Comm_group)(comm, &group);
    say_group(what, group);
    MPI_Group_free(&group);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    if (ours < others) {
        MPI_Status status;
        MPI_Irecv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
        MPI_Send(&rank, 1, MPI_INT, ours, 5, comm);
        MPI_Comm_free(&comm);
        MPI_Wait(&request, &status);
        say_status(what, &status);
    } else {
        MPI_Comm_free(&comm);
    }
    say("inter %d, likeness %d, sum %d, heard %d", inter, likeness, sum, heard);
}

static void groups(void) {
    MPI_Group some, even, made;
    MPI_Comm comm;
    int evens[][3] = {{0, size - 1, 2}}, backwards[][3] = {{size - 1, 0, -1}};
    MPI_Group_incl(everyone, 2, (int[]){2, 1}, &some), say_group("incl", some);
    MPI_Group_excl(everyone, 1, (int[]){1}, &made), say_group("excl", made);
    MPI_Group_range_incl(everyone, 1, evens, &even), say_group("range", even);
    MPI_Group_range_incl(everyone, 1, backwards, &made), say_group("backwards", made);
    MPI_Group_range_excl(everyone, 1, evens, &made), say_group("odd", made);
    MPI_Group_union(some, even, &made), say_group("union", made);
    MPI_Group_intersection(some, even, &made), say_group("intersection", made);
    MPI_Group_difference(even, some, &made), say_group("difference", made);
    MPI_Group_difference(some, everyone, &made), say("empty %d", made == MPI_GROUP_EMPTY);
    MPI_Comm_create(WORLD, some, &comm), try("create", comm);
    if (rank % 2 == 0) MPI_Comm_create_group(WORLD, even, 9, &comm), try("create_group", comm);
}

static void intercommunicators(void) {
    MPI_Comm half, inter, comm;
    MPI_Group local, first;
    MPI_Comm_split(WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, 1 - rank % 2, 3, &inter);
    MPI_Comm_dup(inter, &comm), try("inter dup", comm);
    MPI_Comm_split(inter, rank / 2, 0, &comm), try("inter split", comm);
    MPI_Comm_group(inter, &local);
    MPI_Group_incl(local, 1, (int[]){0}, &first);
    MPI_Comm_create(inter, first, &comm), try("inter create", comm);
    MPI_Intercomm_merge(inter, rank % 2 == 0, &comm), try("merge", comm);
    try("inter", inter), try("half", half);
}

int main(void) {
    MPI_Comm comm;
    char name[MPI_MAX_OBJECT_NAME];
    int *bound, flag;
    begin(MPI_THREAD_FUNNELED);
    MPI_Comm_group(WORLD, &everyone);
    MPI_Comm_get_name(WORLD, name, &(int){0});
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &bound, &flag);
    MPI_Sendrecv_replace(name, sizeof name, MPI_CHAR, right, *bound, left, *bound, WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_get_parent(&comm);
    say("%s has a tag bound: %d; and no parent: %d", name, flag && *bound >= 32767, comm == MPI_COMM_NULL);
    MPI_Comm_dup(WORLD, &comm), try("dup", MPI_Comm_fromint(MPI_Comm_toint(comm)));
    MPI_Comm_dup(MPI_COMM_SELF, &comm), try("self", comm);
    MPI_Comm_split(WORLD, 0, -rank, &comm), try("reversed", comm);
    MPI_Comm_split(WORLD, rank == 1 ? MPI_UNDEFINED : rank % 3, 0, &comm), try("thirds", comm);
    groups();
    intercommunicators();
    return end();
}
