// A random MPI program that cannot deadlock. All ranks draw the same script from the seed.
// usage: random SEED
#include "completion.h"

enum { ROUNDS = 40, COMMS = 6, TYPES = 4, MESSAGES = 12, INTS = 4096 };

static unsigned long long state;
static MPI_Comm comms[COMMS];
static MPI_Datatype types[TYPES];
static int out[MESSAGES][INTS], in[MESSAGES][INTS];

static int draw(int limit) {
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    return (state >> 33) % limit;
}

static void replace_comm(MPI_Comm parent, int slot) {
    MPI_Comm made = MPI_COMM_NULL;
    MPI_Group group, part;
    int way = draw(5), a = draw(7), b = draw(7), colours = 1 + draw(2);
    if (parent != MPI_COMM_NULL) {
        int own = rank_in(parent), count = peers_in(parent);
        if (way == 0) MPI_Comm_dup(parent, &made);
        if (way == 1) MPI_Comm_split(parent, (own + a) % colours, own * b % 5, &made);
        if (way == 2) MPI_Comm_split(parent, own == a ? MPI_UNDEFINED : 1, -own, &made);
        if (way == 3) MPI_Cart_create(parent, 1, (int[]){count > 2 ? count - a % 2 : count}, &colours, 1, &made);
        if (way == 4) {
            MPI_Comm_group(parent, &group);
            MPI_Group_range_incl(group, 1, (int[][3]){{count - 1, 0, -colours}}, &part);
            MPI_Comm_create(parent, part, &made);
            MPI_Group_free(&part), MPI_Group_free(&group);
        }
    }
    expect_created(made);
    if (comms[slot] != MPI_COMM_NULL) MPI_Comm_free(&comms[slot]);
    comms[slot] = made;
}

/// All datatypes are made of ints, start with an int, and stay small.
static void replace_type(int slot) {
    MPI_Datatype base = slot > 1 && draw(2) ? types[1] : MPI_INT, made;
    int count = 1 + draw(3), length = 1 + draw(2);
    if (draw(2))
        MPI_Type_vector(count, length, 3, base, &made);
    else
        MPI_Type_indexed(2, (int[]){length, count}, (int[]){0, 4}, base, &made);
    MPI_Type_commit(&made);
    if (types[slot] != MPI_INT) MPI_Type_free(&types[slot]);
    types[slot] = made;
}

struct message {
    int from, to, tag, count, mode, style;
    MPI_Datatype type;
};

static void send(MPI_Comm comm, struct message *m, int *data, int may_block, MPI_Request *request) {
    if (may_block)
        (m->mode == 0 ? MPI_Send : m->mode == 1 ? MPI_Ssend : MPI_Rsend)(data, m->count, m->type, m->to, m->tag, comm);
    else
        (m->mode == 0   ? MPI_Isend
         : m->mode == 1 ? MPI_Issend
                        : MPI_Send_init)(data, m->count, m->type, m->to, m->tag, comm, request);
    if (!may_block && m->mode == 2) MPI_Start(request);
    expect_send(comm, m->to, m->tag, bytes_of(m->count, m->type));
}

static void receive(MPI_Comm comm, int style, int source, int tag, int ignore, int *data, MPI_Request *request) {
    MPI_Status kept, *status = ignore ? MPI_STATUS_IGNORE : &kept;
    MPI_Message message;
    if (style == 0) MPI_Irecv(data, INTS, MPI_INT, source, tag, comm, request);
    if (style == 1) MPI_Recv_init(data, INTS, MPI_INT, source, tag, comm, request), MPI_Start(request);
    if (style == 2) MPI_Recv(data, INTS, MPI_INT, source, tag, comm, status);
    if (style == 3) MPI_Sendrecv(out, 1, MPI_INT, MPI_PROC_NULL, 0, data, INTS, MPI_INT, source, tag, comm, status);
    if (style >= 4) MPI_Mprobe(source, tag, comm, &message, status);
    if (style == 4) MPI_Mrecv(data, INTS, MPI_INT, &message, status);
    if (style == 5) MPI_Imrecv(data, INTS, MPI_INT, &message, request);
}

/// One side of every message is posted without blocking before the other. Each message contains its own number.
static void exchange(MPI_Comm comm) {
    struct message script[MESSAGES];
    MPI_Request requests[2 * MESSAGES];
    int own = rank_in(comm), count = 1 + draw(MESSAGES), receives_first = draw(2), ignore = draw(3);
    int any_source = draw(2), any_tag = draw(2), way = draw(WAYS_TO_COMPLETE);
    for (int at = 0; at < count; at++) {
        struct message *m = &script[at];
        m->from = draw(peers_in(comm)), m->to = draw(draw(2) ? peers_in(comm) : 1), m->tag = draw(3);
        m->type = types[draw(TYPES)], m->mode = draw(3), m->style = draw(receives_first ? 2 : 6);
        m->count = m->type == MPI_INT && !draw(4) ? INTS : 1 + draw(2);
        for (int word = 0; word < INTS; word++) out[at][word] = at;
        requests[at] = requests[count + at] = MPI_REQUEST_NULL;
    }
    for (int phase = 0; phase < 2; phase++) {
        for (int at = 0; at < count; at++) {
            struct message *m = &script[at];
            if (phase == receives_first && m->from == own)
                send(comm, m, out[at], receives_first, &requests[count + at]);
            if (phase != receives_first && m->to == own)
                receive(comm, m->style, any_source ? MPI_ANY_SOURCE : m->from, any_tag ? MPI_ANY_TAG : m->tag, ignore,
                        in[at], &requests[at]);
        }
        if (phase == 0 && receives_first) barrier(comm);
    }
    complete(way, ignore, 2 * count, requests);
    for (int at = 0; at < 2 * count; at++)
        if (requests[at] != MPI_REQUEST_NULL) MPI_Request_free(&requests[at]);
    for (int at = 0; at < count; at++) {
        struct message *m = &script[script[at].to == own ? in[at][0] : 0];
        if (script[at].to == own) expect_recv(comm, m->from, m->tag, bytes_of(m->count, m->type));
    }
    barrier(comm);
}

static void broadcast(MPI_Comm comm) {
    int root = draw(peers_in(comm));
    MPI_Datatype type = types[draw(TYPES)];
    MPI_Bcast(in, 2, type, root, comm);
    expect_collective("BCAST", comm, root, root == rank_in(comm) ? bytes_of(2 * peers_in(comm), type) : 0,
                      bytes_of(2, type));
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    for (int at = 0; at < COMMS; at++) comms[at] = at ? MPI_COMM_NULL : WORLD;
    for (int at = 0; at < TYPES; at++) types[at] = MPI_INT;
    for (int round = 0; round < ROUNDS; round++) {
        state = atoll(argv[1]) * 1000003 + round * 7919, draw(1), draw(1);
        int action = draw(10), slot = draw(COMMS);
        MPI_Comm comm = comms[draw(3) ? slot : 0];
        if (action < 3 || round < 5)
            replace_comm(round < 5 ? WORLD : comm, round < 5 ? round + 1 : 1 + draw(COMMS - 1));
        else if (action < 5)
            replace_type(1 + draw(TYPES - 1));
        else if (comm != MPI_COMM_NULL)
            action < 6 ? broadcast(comm) : exchange(comm);
    }
    return end();
}
