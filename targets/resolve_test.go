package targets

import (
	"slices"
	"testing"
)

func TestWhichPodsACustomTargetHas(t *testing.T) {
	target := NewRef("example.com/v1", "Thing", "t")
	main, helper, stranger := NewRef("apps/v1", "Deployment", "main"), NewRef("apps/v1", "Deployment", "helper"), NewRef("apps/v1", "Deployment", "stranger")
	pods := []*Pod{{Owner: main, Labels: "app=t"}, {Owner: helper, Labels: "app=helper"}, {Owner: stranger, Labels: "app=t,more=1"}}
	owning := Workloads{main: {Owner: target}, helper: {Owner: target}}
	for name, c := range map[string]struct {
		workloads Workloads
		claim     Claim
		scale     Scale
		want      []int32
		waits     bool
	}{
		"the selector narrows":            {owning, Claim{}, Scale{State: ScaleOK, Selector: "app=t"}, []int32{0}, false},
		"no selector":                     {owning, Claim{}, Scale{State: ScaleOK}, []int32{0, 1}, false},
		"the field is unset":              {owning, Claim{}, Scale{State: ScaleFieldUnset}, []int32{0, 1}, false},
		"forbidden":                       {owning, Claim{}, Scale{State: ScaleForbidden}, []int32{0, 1}, false},
		"failing":                         {owning, Claim{}, Scale{State: ScaleFailing}, nil, true},
		"failing, with one workload":      {Workloads{main: {Owner: target}}, Claim{}, Scale{State: ScaleFailing}, []int32{0}, false},
		"failing for good":                {owning, Claim{}, Scale{State: ScaleBroken}, []int32{0, 1}, false},
		"failing, with an old selector":   {owning, Claim{Selector: "app=t"}, Scale{State: ScaleBroken}, []int32{0}, false},
		"unset, with a useless selector":  {owning, Claim{Selector: "app=old"}, Scale{State: ScaleFieldUnset}, []int32{0, 1}, false},
		"it owns nothing":                 {nil, Claim{}, Scale{State: ScaleOK, Selector: "app=t"}, []int32{0, 2}, false},
		"it owns nothing, by expressions": {nil, Claim{}, Scale{State: ScaleOK, Selector: "app in (t),!more"}, []int32{0}, false},
		"it is scaled to zero":            {nil, Claim{Owning: true}, Scale{State: ScaleOK, Selector: "app=t"}, nil, false},
		"its workload is scaled to zero":  {Workloads{NewRef("apps/v1", "ReplicaSet", "idle"): {Owner: target}}, Claim{}, Scale{State: ScaleOK, Selector: "app=t"}, nil, false},
	} {
		c.claim.Target = target
		got := NewResolver(c.workloads, pods, func(Ref) Scale { return c.scale }).Resolve(c.claim)
		if !slices.Equal(got.Pods, c.want) || (got.Waiting != "") != c.waits {
			t.Errorf("%s: got %+v, want pods %v", name, got, c.want)
		}
	}
}
