package status

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/plumb-vpa/plumb/kube"
)

const (
	// routineShare gives routine writes every fourth paced turn, so that no
	// checkpoint starves behind a steady stream of changes.
	routineShare = 4
	// beat is how often paced jobs are let go. A few at a time cost less CPU
	// than waking up for each.
	beat = time.Second
	// fewestPerBeat keeps a short queue from being spread over a whole round.
	fewestPerBeat = 5
)

// Queue runs one job at a time for each key, the most urgent key first, within a
// rate limit. Raises and kills go as fast as that allows; the rest is spread out.
type Queue[K comparable] struct {
	limiter *rate.Limiter
	workers int
	wake    kube.Bell

	mutex     sync.Mutex
	lanes     [Kill + 1][]K // may hold keys that have since moved to another lane
	queued    map[K]Urgency
	depth     [Kill + 1]int
	running   map[K]bool
	spreadEnd time.Time
	nextBeat  time.Time
	allowed   int // paced jobs that may still go before the next beat
	turn      int
}

// NewQueue returns an idle queue.
func NewQueue[K comparable](limiter *rate.Limiter, workers int) *Queue[K] {
	return &Queue[K]{limiter: limiter, workers: workers, wake: kube.NewBell(), queued: map[K]Urgency{}, running: map[K]bool{}}
}

// Push never blocks. A key that is already queued keeps the higher urgency.
func (q *Queue[K]) Push(key K, urgency Urgency) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	old := q.queued[key]
	if urgency <= old {
		return
	}
	if old != None {
		q.depth[old]--
	}
	q.queued[key] = urgency
	q.depth[urgency]++
	q.lanes[urgency] = append(q.lanes[urgency], key)
	q.wake.Ring()
}

// SpreadUntil paces the writes that can wait so that they end about then.
func (q *Queue[K]) SpreadUntil(end time.Time) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	q.spreadEnd, q.nextBeat = end, time.Time{}
	q.wake.Ring()
}

// Depth returns the number of keys that wait with an urgency.
func (q *Queue[K]) Depth(urgency Urgency) int {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return q.depth[urgency]
}

// Idle reports whether nothing is waiting or running.
func (q *Queue[K]) Idle() bool {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	return len(q.queued)+len(q.running) == 0
}

// Run dispatches until ctx ends. cost returns how many requests a key's job will
// make. Only the dispatcher waits for the rate limit, so a kill never queues
// behind a crowd of waiting workers.
func (q *Queue[K]) Run(ctx context.Context, cost func(K) int, job func(context.Context, K)) {
	timer := time.NewTimer(0)
	for ctx.Err() == nil {
		key, ok, wait := q.take(time.Now())
		if !ok {
			timer.Reset(wait)
			select {
			case <-ctx.Done():
			case <-q.wake:
			case <-timer.C:
			}
			continue
		}
		for range cost(key) {
			if q.limiter.Wait(ctx) != nil {
				return
			}
		}
		go func() {
			job(ctx, key)
			q.finish(key)
		}()
	}
}

// take returns the next key, or how long to wait for one at most.
func (q *Queue[K]) take(now time.Time) (key K, ok bool, wait time.Duration) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	order := [...]Urgency{Kill, Raise, Change, Routine}
	if q.turn%routineShare == routineShare-1 {
		order[2], order[3] = Routine, Change
	}
	for _, urgency := range order {
		limit, paced := q.workers, urgency < Raise
		if urgency == Kill {
			limit *= 2 // room of its own, in case the other requests hang
		}
		if q.depth[urgency] == 0 || len(q.running) >= limit {
			continue
		}
		if paced && !q.mayPace(now) {
			return key, false, q.nextBeat.Sub(now)
		}
		if key, ok = q.pop(urgency); !ok {
			continue
		}
		if paced {
			q.turn, q.allowed = q.turn+1, q.allowed-1
		}
		return key, true, 0
	}
	return key, false, time.Hour
}

func (q *Queue[K]) mayPace(now time.Time) bool {
	beats := int(q.spreadEnd.Sub(now) / beat)
	if beats > 0 && !now.Before(q.nextBeat) {
		q.nextBeat, q.allowed = now.Add(beat), max((q.depth[Change]+q.depth[Routine]+beats-1)/beats, fewestPerBeat)
	}
	return beats <= 0 || q.allowed > 0
}

func (q *Queue[K]) pop(urgency Urgency) (key K, ok bool) {
	for lane := &q.lanes[urgency]; len(*lane) > 0; {
		var none K
		key, (*lane)[0] = (*lane)[0], none
		*lane = (*lane)[1:]
		if q.queued[key] == urgency && !q.running[key] { // finish brings back a running key
			delete(q.queued, key)
			q.depth[urgency]--
			q.running[key] = true
			return key, true
		}
	}
	return key, false
}

func (q *Queue[K]) finish(key K) {
	q.mutex.Lock()
	defer q.mutex.Unlock()
	delete(q.running, key)
	if urgency := q.queued[key]; urgency != None {
		q.lanes[urgency] = append(q.lanes[urgency], key)
	}
	q.wake.Ring()
}
