/* One ordered partition: a client that enqueues, two owners, and a person who resolves.
 * An owner's transaction holds the lock of all owners, but a client's commit can fall between its statements.
 * -DNO_ORDER, -DNO_OFFER and -DSPEND_LAST each remove one safeguard. */

mtype = { absent, ready, running, retry_scheduled, awaiting, ended };

#define RUNS 3
#define MAX_ATTEMPTS 2 /* This bounds the search, not the system. */
#define NONE RUNS

/* The store. */
mtype state[RUNS] = absent;
byte attempts[RUNS];
bool has_turn, locked;

#define IS_OPEN(run) (state[run] != absent && state[run] != ended)
#define FIRST_OPEN (IS_OPEN(0) -> 0 : (IS_OPEN(1) -> 1 : (IS_OPEN(2) -> 2 : NONE)))
#define FIRST_IN(wanted) (state[0] == wanted -> 0 : (state[1] == wanted -> 1 : (state[2] == wanted -> 2 : NONE)))
#define ALL_ENDED (state[0] == ended && state[1] == ended && state[2] == ended)

inline lock() { atomic { !locked -> locked = true } }

/* The turns are spent, and one is offered if a later statement sees a ready run. */
inline offer_afresh() {
#ifndef NO_OFFER
    has_turn = false;
    has_turn = has_turn || FIRST_IN(ready) != NONE
#else
    skip
#endif
}

active proctype client() {
    byte next;
    for (next : 0 .. RUNS - 1) { atomic { state[next] = ready; has_turn = true } }
}

active [2] proctype owner() {
    byte mine = NONE, candidate;
end:
    do
    :: atomic { mine == NONE && has_turn && !locked -> locked = true };
#ifndef SPEND_LAST
        has_turn = false;
#endif
        candidate = FIRST_IN(ready);
        atomic {
            if
#ifdef NO_ORDER
            :: candidate != NONE && FIRST_IN(running) == NONE ->
#else
            :: candidate != NONE && FIRST_IN(running) == NONE && candidate == FIRST_OPEN ->
#endif
                assert(candidate == FIRST_OPEN);
                state[candidate] = running; attempts[candidate]++; mine = candidate
            :: else
            fi
        };
#ifdef SPEND_LAST
        has_turn = false;
#endif
        locked = false
    :: mine != NONE ->
        lock();
        if
        :: state[mine] = ended
        :: state[mine] = awaiting /* It failed for good, or a crash left it unknown. */
        :: attempts[mine] < MAX_ATTEMPTS -> state[mine] = retry_scheduled
        :: attempts[mine] < MAX_ATTEMPTS -> state[mine] = ready /* It was idempotent, and its owner crashed. */
        fi;
        offer_afresh();
        atomic { mine = NONE; locked = false }
    od
}

active proctype clock_and_person() {
    byte which;
end:
    do
    :: atomic { FIRST_IN(retry_scheduled) != NONE -> which = FIRST_IN(retry_scheduled); state[which] = ready; has_turn = true }
    :: FIRST_IN(awaiting) != NONE ->
        lock();
        which = FIRST_IN(awaiting);
        if
        :: attempts[which] < MAX_ATTEMPTS -> atomic { state[which] = ready; has_turn = true }
        :: state[which] = ended; offer_afresh()
        fi;
        locked = false
    od
}

/* When nothing more can happen, no run is left behind. */
active proctype nothing_is_stranded() { timeout -> assert(ALL_ENDED) }
