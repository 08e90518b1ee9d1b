package vpa

import (
	"iter"

	"github.com/plumb-vpa/plumb/targets"
)

// Rivals are a namespace's VPAs by the kind and name of their target, which is
// how upstream compares targets.
type Rivals map[[2]string][]targets.Rival

// NewRivals takes the VPAs of every recommender.
func NewRivals(objects iter.Seq[*Object]) Rivals {
	rivals := Rivals{}
	for o := range objects {
		rivals[o.rivalry()] = append(rivals[o.rivalry()], o.rival())
	}
	return rivals
}

func (o *Object) rivalry() [2]string { return [2]string{o.Target.Kind, o.Target.Name} }
func (o *Object) rival() targets.Rival {
	return targets.Rival{Name: o.Name, Mode: o.Mode, Created: o.Created}
}

// Predict says why the stock updater will skip a VPA that asks to be applied.
func (r Rivals) Predict(o *Object, resolver *targets.Resolver, resolution *targets.Resolution) targets.Block {
	if o.Mode == "Off" {
		return targets.Block{}
	}
	if block := resolver.Predict(resolution); block != (targets.Block{}) {
		return block
	}
	return targets.Outranked(o.rival(), r[o.rivalry()])
}
