package usage

import "testing"

// steady returns a history of an hour at 300m, which ends at start.
func steady() *History {
	h, replica := New(&rules), &Replica{}
	for at := int64(start - 3600); at <= start; at += 60 {
		h.AddCPU(replica, 300, at, 1)
	}
	return h
}

func TestOneReadingAfterARestartIsAveragedLikeAnyOther(t *testing.T) {
	h, replica := steady().Clone(), &Replica{}
	before := h.Trend.Target
	for i, millicores := range []int64{600, 240, 240, 240, 240, 240} {
		if h.AddCPU(replica, millicores, start+60*int64(i+1), 1); h.Trend.Target != before {
			t.Fatalf("reading %d has moved the target from %v to %v", i, before, h.Trend.Target)
		}
	}
	if h.Trend.Busiest != 300 || h.Trend.Step != (start+360)/TrendStep {
		t.Errorf("the trend is %+v", h.Trend)
	}
}

func TestAPodThatIsBrieferThanAStepCountsWithItsMean(t *testing.T) {
	h, job := steady(), &Replica{}
	h.AddCPU(job, 3000, start+60, 1)
	h.AddCPU(job, 1000, start+120, 1)
	if h.Release(job); h.Trend.Busiest != 2000 || h.Trend.Target < 2000 {
		t.Errorf("the trend is %+v", h.Trend)
	}
}

func TestTheLastReadingOfALastingPodIsNoStep(t *testing.T) {
	h, replica := steady(), &Replica{}
	for i, millicores := range []int64{300, 300, 300, 300, 300, 300, 3000} {
		h.AddCPU(replica, millicores, start+60*int64(i+1), 1)
	}
	if h.Release(replica); h.Trend.Busiest != 300 {
		t.Errorf("the trend is %+v", h.Trend)
	}
}
