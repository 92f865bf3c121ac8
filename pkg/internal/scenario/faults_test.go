package scenario

import (
	"bytes"
	"context"
	"errors"
	"hash/crc32"
	"io"
	"iter"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/engine"
	"github.com/turnbook/turnbook/pkg/internal/store"
)

var (
	errKilled    = errors.New("the worker was killed")
	errReplyLost = errors.New("the reply was lost")
)

// step is a moment just before or after a worker touches the world outside it.
type step struct {
	// kind is commit, provider, tool or wake.
	kind, detail string
	after        bool
}

// life is one invocation. Once it is killed, nothing that it does reaches anything.
type life struct {
	world         *world
	role, session string
	cancel        context.CancelFunc

	dead, loseReply, loseRace atomic.Bool
	// unsynced means that a power cut could undo its last commit.
	unsynced    atomic.Bool
	pausedUntil atomic.Int64
	throttling  atomic.Pointer[throttling]
}

type lifeKey struct{}

func (w *world) newLife(ctx context.Context, role, sessionID string) (context.Context, *life) {
	l := &life{world: w, role: role, session: sessionID}
	ctx, l.cancel = context.WithCancel(ctx)
	return context.WithValue(ctx, lifeKey{}, l), l
}

func (l *life) kill() {
	l.dead.Store(true)
	l.cancel()
}

// pause freezes every goroutine of the life at its next step or read, the heartbeat included.
func (l *life) pause(duration time.Duration) {
	l.pausedUntil.Store(time.Now().Add(duration).UnixNano())
}

// whereabouts tells goroutines apart by the functions that they are in, which is the same in every run.
func whereabouts() uint32 {
	var callers [16]uintptr
	sum := crc32.NewIEEE()
	for _, caller := range callers[:runtime.Callers(2, callers[:])] {
		_, _ = io.WriteString(sum, runtime.FuncForPC(caller-1).Name())
	}
	return sum.Sum32()
}

func alive(ctx context.Context) error {
	l, mortal := ctx.Value(lifeKey{}).(*life)
	if !mortal {
		return nil
	}
	if frozen := time.Until(time.Unix(0, l.pausedUntil.Load())); frozen > 0 {
		// Its goroutines thaw nanoseconds apart, so that they do not race.
		_ = engine.Sleep(l.world.ctx, frozen+time.Duration(whereabouts()%100_000))
	}
	if l.dead.Load() {
		return errKilled
	}
	return nil
}

// around does something between its two steps.
func around(ctx context.Context, kind, detail string, do func() error) error {
	l, mortal := ctx.Value(lifeKey{}).(*life)
	if !mortal {
		return do()
	}
	take := func(after bool) error {
		if knobs, _ := l.world.tuned(); !l.dead.Load() {
			knobs.atStep(l, step{kind, detail, after})
		}
		if l.loseReply.Swap(false) {
			return errReplyLost
		}
		if l.loseRace.Swap(false) && kind == "commit" && !after {
			return store.ErrConflict
		}
		return alive(ctx)
	}
	if err := take(false); err != nil {
		return err
	}
	if err := do(); err != nil {
		return err
	}
	return take(true)
}

// once acts at the first step that matches.
func (w *world) once(matches func(*life, step) bool, act func(*life)) {
	var done atomic.Bool
	w.tune(func(k *knobs) {
		k.atStep = func(l *life, s step) {
			if matches(l, s) && !done.Swap(true) {
				act(l)
			}
		}
	})
}

func at(role, kind string, after bool) func(*life, step) bool {
	return func(l *life, s step) bool { return l.role == role && s.kind == kind && s.after == after }
}

const before, after = false, true

type watchedStore struct {
	store.Store
	// reads and commits leave out the bill and the backfill's progress, which the reconciler writes by the clock.
	reads, commits, bytes atomic.Int64
	inOrder, cannotSync   atomic.Bool
	beforeGet             atomic.Pointer[func(context.Context, store.Key)]
	seeWrite              atomic.Pointer[func(data []byte)]
	// latency is how long each call takes.
	latency atomic.Int64
	// items counts what queries return.
	items atomic.Int64
	// requests counts the tool.requested events, and held those that a head will write again.
	requests atomic.Int64
	mu       sync.Mutex
	held     map[store.Key]int
	due      map[store.Key]store.Item
}

func newWatchedStore(items store.Store) *watchedStore {
	return &watchedStore{Store: items, held: map[store.Key]int{}, due: map[store.Key]store.Item{}}
}

func count(operations *atomic.Int64, partition string) {
	if !strings.HasPrefix(partition, "bill#") && !strings.HasPrefix(partition, "u#") && partition != "backfill" {
		operations.Add(1)
	}
}

func (s *watchedStore) Get(ctx context.Context, key store.Key) (store.Record, error) {
	if hook := s.beforeGet.Load(); hook != nil {
		(*hook)(ctx, key)
	}
	if err := alive(ctx); err != nil {
		return store.Record{}, err
	}
	if refusing := throttlerOf(ctx, 1); refusing != nil {
		return refusing.Get(ctx, key)
	}
	time.Sleep(time.Duration(s.latency.Load()))
	count(&s.reads, key.Partition)
	return s.Store.Get(ctx, key)
}

func (s *watchedStore) Query(ctx context.Context, r store.Range) ([]store.Record, error) {
	if err := alive(ctx); err != nil {
		return nil, err
	}
	if refusing := throttlerOf(ctx, 1); refusing != nil {
		return refusing.Query(ctx, r)
	}
	time.Sleep(time.Duration(s.latency.Load()))
	count(&s.reads, r.Partition)
	records, err := s.Store.Query(ctx, r)
	s.items.Add(int64(len(records)))
	return records, err
}

func (s *watchedStore) Commit(ctx context.Context, writes ...store.Write) error {
	return s.commit(ctx, true, writes)
}

func (s *watchedStore) CommitUnsynced(ctx context.Context, writes ...store.Write) error {
	return s.commit(ctx, false, writes)
}

func (s *watchedStore) Sync(ctx context.Context) error {
	if s.cannotSync.Load() {
		return store.ErrUnwritable
	}
	markSynced(ctx, true)
	return nil
}

func markSynced(ctx context.Context, synced bool) {
	if l, mortal := ctx.Value(lifeKey{}).(*life); mortal {
		l.unsynced.Store(!synced)
	}
}

// mustBeSynced is checked in every test, whenever a worker acts or answers.
func (l *life) mustBeSynced(act string) {
	if l.unsynced.Load() {
		l.world.Errorf("the %s worker let out %s, though a power cut could undo its last commit", l.role, act)
	}
}

func (s *watchedStore) commit(ctx context.Context, synced bool, writes []store.Write) error {
	return around(ctx, "commit", "", func() error {
		if refusing := throttlerOf(ctx, len(writes)); refusing != nil {
			return refusing.Commit(ctx, writes...)
		}
		time.Sleep(time.Duration(s.latency.Load()))
		count(&s.commits, writes[0].Partition)
		if deadline, has := ctx.Deadline(); has && time.Now().After(deadline) {
			return context.DeadlineExceeded
		}
		// Whether a commit lands is for the steps around it to decide, not for a race with a cancel.
		land := s.Store.Commit
		if disk, local := s.Store.(store.Syncer); local {
			land = disk.CommitUnsynced
		}
		if err := land(context.WithoutCancel(ctx), writes...); err != nil {
			return err
		}
		if !writes[0].Ephemeral {
			markSynced(ctx, synced)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, write := range writes {
			s.bytes.Add(int64(len(write.Data)))
			if see := s.seeWrite.Load(); see != nil {
				(*see)(write.Data)
			}
			requests := strings.Count(string(write.Data), `"type":"tool.requested"`)
			s.requests.Add(int64(requests - s.held[write.Key]))
			if write.Sort == "head" {
				s.held[write.Key] = requests
			}
			if write.Delete || write.Version >= s.due[write.Key].Version {
				s.due[write.Key] = store.Item{Version: write.Version, Due: write.Due}
			}
		}
		return nil
	})
}

// Due can let the work on each item end before it yields the next, so that a sweep is the same in every run.
func (s *watchedStore) Due(ctx context.Context, by time.Time) iter.Seq2[store.Key, error] {
	return func(yield func(store.Key, error) bool) {
		// Otherwise a day's wait would take thousands of queries.
		if !s.anythingDue() {
			return
		}
		for key, err := range s.Store.Due(ctx, by) {
			if s.inOrder.Load() {
				time.Sleep(time.Nanosecond)
			}
			if !yield(key, err) {
				return
			}
		}
	}
}

func (s *watchedStore) anythingDue() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, item := range s.due {
		if !item.Due.IsZero() && time.Now().Unix() >= item.Due.Unix() {
			return true
		}
	}
	return false
}

type watchedTransport struct {
	kind string
	next http.RoundTripper
}

func (t watchedTransport) RoundTrip(request *http.Request) (response *http.Response, _ error) {
	if l, mortal := request.Context().Value(lifeKey{}).(*life); mortal && !callsOff(request) {
		l.mustBeSynced("a request to a " + t.kind)
	}
	err := around(request.Context(), t.kind, request.Method+" "+request.URL.Path, func() (err error) {
		response, err = t.next.RoundTrip(request)
		return err
	})
	if err == nil {
		return response, nil
	}
	if response != nil {
		_ = response.Body.Close()
	}
	return nil, err
}

// callsOff is true of the notice that the MCP SDK sends, in its own time, about a call that has timed out.
func callsOff(request *http.Request) bool {
	if request.GetBody == nil {
		return false
	}
	body, _ := request.GetBody()
	start, _ := io.ReadAll(io.LimitReader(body, 100))
	return bytes.Contains(start, []byte("notifications/cancelled"))
}

// mortalWriter breaks the connection in place of a dead worker's answer.
type mortalWriter struct {
	http.ResponseWriter
	life *life
}

func (w mortalWriter) WriteHeader(status int) {
	if w.life.dead.Load() {
		panic(http.ErrAbortHandler)
	}
	w.life.mustBeSynced("an answer")
	w.ResponseWriter.WriteHeader(status)
}

func (w mortalWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
