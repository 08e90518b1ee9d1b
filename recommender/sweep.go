package recommender

import (
	"context"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/plumb-vpa/plumb/checkpoint"
	"github.com/plumb-vpa/plumb/kube"
	"github.com/plumb-vpa/plumb/recommender/status"
)

// sweep deletes checkpoints that have no VPA, and duplicates. It deletes one only
// if the sweep before found it so too, which gives a lagging watch or a VPA that
// is being recreated time to appear.
func (r *Recommender) sweep(ctx context.Context) {
	var suspects map[checkpoint.Entry]bool
	for kube.Sleep(ctx, r.SweepInterval); ctx.Err() == nil; kube.Sleep(ctx, r.SweepInterval) {
		unwanted, foreign := map[checkpoint.Entry]bool{}, map[*container]bool{}
		err := r.checkpoints.List(ctx, r.Namespace, func(raw *kube.Object) {
			entry := checkpoint.Identify(raw)
			r.locked(func() {
				if r.inspect(entry, raw, foreign) {
					unwanted[entry] = true
				}
			})
		})
		if err != nil {
			if ctx.Err() == nil {
				r.rareLog.Error(kube.Advice(checkpoint.Resource, err)+". None is cleaned up", zap.Error(err))
			}
			continue
		}
		r.eachNamespace(func(ns *namespace, _ int64) { ns.resumeSaving(foreign) })
		for entry := range unwanted {
			if suspects[entry] && r.limiter.Wait(ctx) == nil {
				r.deleteCheckpoint(ctx, entry)
			}
		}
		suspects = unwanted
	}
}

// inspect reports whether a checkpoint is unwanted. It loads one that has appeared
// for a VPA of ours, and notes those of an unknown version that are still there.
func (r *Recommender) inspect(entry checkpoint.Entry, raw *kube.Object, foreign map[*container]bool) bool {
	ns := r.namespaces[entry.VPA.Namespace]
	if r.orphaned(entry) {
		return true
	}
	if ns == nil || entry.Container == "" {
		return false
	}
	t := ns.trackers[entry.VPA.Name]
	if t == nil || t.stage != ready {
		return false
	}
	c, now := r.container(t, entry.Container), time.Now().Unix()
	if c.handle.Exists() && c.handle.Name != entry.Name {
		return !checkpoint.Decode(raw, &r.Defaults.Rules, now).Foreign
	}
	if !c.handle.Exists() && !c.dropped || c.foreign && c.handle != entry.Handle {
		r.absorb(t, checkpoint.Decode(raw, &r.Defaults.Rules, now), now)
	}
	if c.foreign {
		foreign[c] = true
	}
	return false
}

// resumeSaving releases the containers whose unknown checkpoint has been deleted.
func (ns *namespace) resumeSaving(stillForeign map[*container]bool) {
	for _, t := range ns.trackers {
		for _, c := range t.containers {
			if c.foreign && !stillForeign[c] {
				c.foreign, c.problemUntil, c.handle = false, 0, checkpoint.Handle{}
			}
		}
	}
}

func (r *Recommender) deleteCheckpoint(ctx context.Context, entry checkpoint.Entry) {
	// An orphan may be the only copy of what a renamed VPA has yet to save.
	needed := false
	r.locked(func() {
		if ns := r.namespaces[entry.VPA.Namespace]; ns != nil {
			for _, t := range ns.trackers {
				needed = needed || t.stage == loading || slices.ContainsFunc(t.containers, func(c *container) bool {
					return !c.handle.Exists() && c.save >= status.Raise
				})
			}
		}
	})
	if needed {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := r.checkpoints.Delete(ctx, entry)
	if r.metrics.Wrote("checkpoint", err); err != nil {
		r.rareLog.Error("Cannot delete a checkpoint", zap.String("namespace", entry.VPA.Namespace), zap.String("checkpoint", entry.Name), zap.Error(err))
	}
}
