package recommender

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/plumb-vpa/plumb/kube"
	"github.com/plumb-vpa/plumb/recommender/status"
	"github.com/plumb-vpa/plumb/vpa"
)

const (
	requestTimeout = 10 * time.Second
	// aheadTimeout is how long a raise waits for its checkpoints. After that it is
	// published without them, and says so.
	aheadTimeout = time.Second
	// quickRetries is how often an urgent write is retried before the next round.
	quickRetries = 3
)

// cost returns the number of requests that write will make.
func (r *Recommender) cost(t *tracker) (requests int) {
	r.locked(func() {
		for _, c := range t.containers {
			if r.saves(c) {
				requests++
			}
		}
		if t.statusDue {
			requests++
		}
	})
	return requests
}

// write saves a VPA's checkpoints and then its status. In that order, no crash
// can leave a published target that rests on a peak that nothing records.
func (r *Recommender) write(ctx context.Context, t *tracker) {
	var object vpa.Object
	var wanted vpa.Status
	var urgency status.Urgency
	var saves []save
	r.locked(func() {
		if t.vpa == nil {
			return
		}
		now := time.Now().Unix()
		object, wanted = *t.vpa, r.compose(t, now).Clone()
		urgency, saves, t.statusDue = t.worth(&wanted, now), r.takeSaves(t, now), false
	})

	timeout := min(requestTimeout, r.CheckpointTimeout)
	if urgency == status.Raise {
		timeout = min(timeout, aheadTimeout)
	}
	outcome := r.saveAll(ctx, t, saves, timeout)
	if outcome.overtaken {
		r.queue.Push(t, status.Raise) // with the history that was found
		return
	}
	if outcome.behind {
		setCondition(&wanted, notSaved)
	} else if len(saves) > 0 && wanted.Condition(status.CheckpointProblem) == notSaved {
		defer r.queue.Push(t, status.Change) // to take that back
	}
	var err error
	if urgency != status.None {
		err = r.patchStatus(ctx, t, &object, &wanted, outcome.killed)
	}
	r.locked(func() {
		if t.failures++; !outcome.behind && (err == nil || urgency < status.Raise) {
			t.failures = 0
		} else if t.failures <= quickRetries {
			time.AfterFunc(time.Duration(t.failures)*time.Second, func() { r.queue.Push(t, status.Raise) })
		}
	})
}

func setCondition(s *vpa.Status, condition vpa.Condition) {
	s.Conditions = append(slices.DeleteFunc(s.Conditions, func(c vpa.Condition) bool { return c.Type == condition.Type }), condition)
	s.Sort()
}

func (r *Recommender) patchStatus(ctx context.Context, t *tracker, object *vpa.Object, wanted *vpa.Status, killed bool) error {
	now := time.Now()
	wanted.Stamp(&object.Status, now)
	patch, err := wanted.Patch()
	if err == nil {
		limited, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		err = r.statuses.Patch(types.JSONPatchType).AbsPath(vpa.Resource.Path(object.Namespace, object.Name, "status")...).
			SetHeader("Accept", kube.AcceptMetadata).Body(patch).Do(limited).Error()
	}
	if apierrors.IsNotFound(err) || ctx.Err() != nil {
		return nil
	}
	r.metrics.Wrote("status", err)
	if err != nil {
		r.rareLog.Error("Cannot write a VPA's status; it needs patch on verticalpodautoscalers/status", zap.Stringer("vpa", object.Key), zap.Error(err))
		return err
	}
	if len(object.Status.Containers) == 0 && len(wanted.Containers) > 0 {
		r.metrics.FirstRecommendation.Observe(float64(now.Unix() - object.Created))
	}
	r.events.Announce(object, wanted, killed)
	r.locked(func() {
		if t.statusWritten, t.wroteGeneration = now.Unix(), wanted.Generation; t.vpa != nil {
			t.vpa.Status = *wanted
			for _, c := range t.containers {
				c.dropped = c.dropped && c.history.Empty() // the void numbers are gone
			}
		}
	})
	return nil
}
