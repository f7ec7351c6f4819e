/* One run, two owners, and a user who cancels, revokes and resolves at any moment.
 * Each `atomic` block is one transaction. -DNO_FENCE, -DNO_EPOCH and -DNO_IDEMPOTENCY each remove one check. */

mtype = { waiting, ready, running, retry_scheduled, succeeded, failed, cancelled, expired, unknown };

#define MAX_SPENT 2
#define MAX_ATTEMPTS 3 /* bounds the search, not the system */
#define NOBODY 2

/* The store. */
mtype state;
byte attempts, spent, epoch, holder = NOBODY;
bool idempotent, granted = true, cancel_asked, checkpointed;

/* What really happened, which the properties speak of. */
byte effects_stored;
bool may_have_acted; /* an attempt was cut short, and no person has spoken since */

inline move(source, target) { assert(state == source); state = target }

#ifdef NO_FENCE
#define HOLDS true
#else
#define HOLDS (state == running && attempts == token)
#endif
#ifdef NO_EPOCH
#define AUTHORISED true
#else
#define AUTHORISED (my_epoch == epoch)
#endif
#ifdef NO_IDEMPOTENCY
#define MAY_REPEAT true
#else
#define MAY_REPEAT idempotent
#endif

inline after_failure() {
  spent++;
  if
  :: spent < MAX_SPENT -> move(running, retry_scheduled)
  :: move(running, failed) /* no attempts are left, or the error is permanent */
  fi
}

inline cut_short() {
  may_have_acted = true;
  if
  :: MAY_REPEAT -> move(running, ready)
  :: else -> move(running, unknown)
  fi
}

inline commit() {
  assert(state == running && attempts == token); /* no stale attempt commits */
  assert(granted && my_epoch == epoch);          /* nor one whose grant was withdrawn */
  effects_stored = effects_stored + !saw_checkpoint;
  assert(effects_stored <= 1);
  checkpointed = true; saw_checkpoint = true
}

proctype Owner(byte me) {
  byte token, my_epoch;
  bool saw_checkpoint;
end:
  do
  :: atomic {
       state == ready && granted && !cancel_asked && attempts < MAX_ATTEMPTS ->
       move(ready, running);
       attempts++; token = attempts; my_epoch = epoch; holder = me; saw_checkpoint = checkpointed;
       assert(spent < MAX_SPENT);
       assert(idempotent || !may_have_acted) /* no blind repeat */
     }
     /* The handler executes. Its owner may be frozen here for as long as it likes. */
     if
     :: atomic { if :: HOLDS && AUTHORISED -> commit() :: else fi }
     :: skip
     fi;
     atomic {
       if
       :: HOLDS ->
          holder = NOBODY;
          if
          :: AUTHORISED -> commit(); spent++; move(running, succeeded)
          :: AUTHORISED -> commit(); move(running, waiting) /* it defers */
          :: after_failure()
          :: cut_short()                                     /* stopped, killed, or its grant has changed */
          :: cancel_asked -> move(running, cancelled)
          :: idempotent -> after_failure()                   /* its timeout passed */
          :: idempotent -> move(running, expired)            /* its deadline passed */
          fi
       :: else
       fi;
       token = 0; my_epoch = 0; saw_checkpoint = false
     }
  od
}

/* What any owner's step may do. A lease can lapse though its owner lives. */
proctype Steps() {
end:
  do
  :: atomic { state == running && holder != NOBODY -> holder = NOBODY; cut_short() }
  :: atomic { state == waiting -> if :: move(waiting, ready) :: move(waiting, expired) :: move(waiting, failed) fi }
  :: atomic { state == ready -> if :: move(ready, expired) :: move(ready, failed) fi }
  :: atomic { state == ready && attempts == 0 -> move(ready, waiting) } /* it is replaced by a delayed one */
  :: atomic {
       state == retry_scheduled ->
       if :: move(retry_scheduled, ready) :: move(retry_scheduled, expired) :: move(retry_scheduled, failed) fi
     }
  :: atomic {
       cancel_asked && state != running ->
       cancel_asked = false;
       if
       :: state == waiting -> move(waiting, cancelled)
       :: state == ready -> move(ready, cancelled)
       :: state == retry_scheduled -> move(retry_scheduled, cancelled)
       :: state == unknown -> move(unknown, cancelled)
       :: else
       fi
     }
  od
}

inline afresh() { spent = 0; may_have_acted = false }

proctype User() {
end:
  do
  :: cancel_asked = true
  :: atomic { granted && epoch < 2 -> granted = false; epoch++ }
  :: atomic { !granted -> granted = true; epoch++ }
  :: atomic {
       state == unknown ->
       if
       :: move(unknown, succeeded)
       :: move(unknown, failed)
       :: afresh(); move(unknown, ready)
       :: spent < MAX_SPENT -> may_have_acted = false; move(unknown, retry_scheduled) /* a reconcile function */
       fi
     }
  :: atomic { state == failed -> if :: afresh(); move(failed, ready) :: move(failed, succeeded) fi }
  :: atomic { state == cancelled -> afresh(); move(cancelled, ready) }
  :: atomic { state == expired -> afresh(); move(expired, ready) }
  od
}

init {
  atomic {
    if :: idempotent = true :: idempotent = false fi;
    if :: state = ready :: state = waiting fi;
    run Owner(0); run Owner(1); run Steps(); run User()
  }
}
