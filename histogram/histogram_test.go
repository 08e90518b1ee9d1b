package histogram

import (
	"errors"
	"flag"
	"maps"
	"math"
	"os"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	upstream "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/recommender/util"
	"pgregory.net/rapid"
)

const (
	day   = 86400
	epoch = 1_790_000_000
)

func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

// pair is one layout in both implementations.
type pair struct {
	layout  *Layout
	options upstream.HistogramOptions
}

func newPair(firstWidth, maxValue float64, halfLife time.Duration) pair {
	options, err := upstream.NewExponentialHistogramOptions(maxValue, firstWidth, 1.05, negligible)
	if err != nil {
		panic(err)
	}
	return pair{NewLayout(firstWidth, maxValue, halfLife), options}
}

func (p pair) upstream() upstream.Histogram {
	return upstream.NewDecayingHistogram(p.options, p.layout.halfLife)
}

var (
	cpu   = newPair(0.01, 1000, 24*time.Hour)
	pairs = []pair{cpu, newPair(1e7, 1e12, 24*time.Hour), newPair(0.01, 1000, 7*time.Minute), newPair(1e7, 1e12, 1000*time.Hour)}
)

func percentile(h *Histogram, fraction float64) float64 {
	var value [1]float64
	h.Percentiles([]float64{fraction}, value[:])
	return value[0]
}

func TestBucketsEqualUpstreamsAroundEveryEdge(t *testing.T) {
	for _, p := range pairs {
		if p.layout.Buckets() != p.options.NumBuckets() {
			t.Fatalf("%d buckets, want %d", p.layout.Buckets(), p.options.NumBuckets())
		}
		for b := 1; b < p.layout.Buckets(); b++ {
			edge := math.Float64bits(p.options.GetBucketStart(b))
			for bits := edge - 200; bits < edge+200; bits++ {
				value := math.Float64frombits(bits)
				if got, want := p.layout.Bucket(value), p.options.FindBucket(value); got != want {
					t.Fatalf("bucket of %v is %d, want %d", value, got, want)
				}
			}
		}
	}
}

func TestFactorIsAPowerOfTwo(t *testing.T) {
	for seconds := int64(-900 * day); seconds < 100*day; seconds += 9973 {
		if got, want := cpu.layout.factor(seconds), math.Exp2(float64(seconds)/day); math.Abs(got/want-1) > 1e-13 {
			t.Fatalf("factor(%d) = %v, want %v", seconds, got, want)
		}
	}
}

// requireSame allows the percentile to be off by slack, for ties and for the
// weight that a checkpoint or a rescale rounds away.
func requireSame(t *rapid.T, ours *Histogram, theirs upstream.Histogram, slack float64) {
	fractions := rapid.SliceOfN(rapid.Float64Range(0.01, 0.99), 1, 4).Draw(t, "fractions")
	values := make([]float64, len(fractions))
	ours.Percentiles(fractions, values)
	for i, f := range fractions {
		if low, high := theirs.Percentile(f-slack), theirs.Percentile(f+slack); values[i] < low || values[i] > high {
			t.Fatalf("percentile %v is %v, want %v to %v", f, values[i], low, high)
		}
	}
}

// fill applies the same random samples to both, and returns the time of the last.
func fill(t *rapid.T, p pair, ours *Histogram, theirs upstream.Histogram, now int64) int64 {
	halfLife := int64(p.layout.halfLife.Seconds())
	for range rapid.IntRange(1, 40).Draw(t, "samples") {
		value := p.options.GetBucketStart(rapid.IntRange(0, p.layout.Buckets()-1).Draw(t, "bucket"))
		if rapid.Bool().Draw(t, "inside") {
			value *= rapid.Float64Range(0.5, 2).Draw(t, "scale")
		}
		leap := rapid.SampledFrom([]int64{60, 60, 60, 60, 60, halfLife, halfLife, 5 * halfLife, 400 * day}).Draw(t, "leap")
		now = min(now+rapid.Int64Range(-60, leap).Draw(t, "step"), 3*epoch)
		weight := rapid.Float64Range(0.1, 10).Draw(t, "weight")
		ours.Add(value, weight, now)
		theirs.AddSample(value, weight, time.Unix(now, 0))
	}
	return now
}

func TestRandomOperationsEqualUpstreams(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := rapid.SampledFrom(pairs).Draw(t, "layout")
		ours, theirs, now := New(p.layout), p.upstream(), int64(epoch)
		t.Repeat(map[string]func(*rapid.T){
			"add": func(t *rapid.T) { now = fill(t, p, &ours, theirs, now) },
			"merge": func(t *rapid.T) {
				oursOther, theirsOther := New(p.layout), p.upstream()
				now = fill(t, p, &oursOther, theirsOther, now)
				ours.Merge(&oursOther)
				theirs.Merge(theirsOther)
			},
			"": func(t *rapid.T) { requireSame(t, &ours, theirs, 2e-3) },
		})
	})
}

func TestPercentilesAreExactlyUpstreamsUntilARescale(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		ours, theirs := New(cpu.layout), cpu.upstream()
		for i := range rapid.Int64Range(1, 300).Draw(t, "samples") {
			value, at := rapid.Float64Range(0, 1200).Draw(t, "value"), epoch+i*7919
			ours.Add(value, 0.1, at)
			theirs.AddSample(value, 0.1, time.Unix(at, 0))
		}
		requireSame(t, &ours, theirs, 1e-9)
	})
}

func TestSnapshotsLoadInBothDirections(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := rapid.SampledFrom(pairs).Draw(t, "layout")
		ours, theirs := New(p.layout), p.upstream()
		now := fill(t, p, &ours, theirs, epoch)

		s, loaded := ours.Snapshot(now), p.upstream()
		err := loaded.LoadFromCheckpoint(&vpav1.HistogramCheckpoint{
			ReferenceTimestamp: metav1.Unix(s.Reference, 0), BucketWeights: s.Weights, TotalWeight: s.Total,
		})
		if err != nil {
			t.Fatal(err)
		}
		saved, err := theirs.SaveToChekpoint()
		if err != nil {
			t.Fatal(err)
		}
		restored, err := Restore(p.layout, Snapshot{saved.ReferenceTimestamp.Unix(), saved.TotalWeight, saved.BucketWeights})
		if err != nil {
			t.Fatal(err)
		}
		// Later samples show that the weights kept their scale as well as their shape.
		fill(t, p, &restored, loaded, now)
		requireSame(t, &restored, loaded, 5e-3)
	})
}

func TestATieGoesToTheLowerBucketAtAnyTime(t *testing.T) {
	for at := int64(epoch); at < epoch+day; at += 613 {
		h := New(cpu.layout)
		for range 9 {
			h.Add(1, 1, at)
		}
		h.Add(5, 1, at)
		if got := percentile(&h, 0.9); got > 1.1 {
			t.Fatalf("at %d the 90th percentile is %v", at, got)
		}
	}
}

func TestBadSamplesChangeNothing(t *testing.T) {
	h := New(cpu.layout)
	h.Add(1, 1, epoch)
	want := maps.Collect(h.Weights(epoch))
	for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), -1, math.MaxFloat64} {
		h.Add(bad, 1, epoch)
		h.Add(1, bad, epoch)
		h.Add(7, bad, epoch+1000*day)
	}
	for _, at := range []int64{math.MinInt64, -1, 0, MaxTime, math.MaxInt64} {
		h.Add(1, 1, at)
		h.Add(7, 1, at)
	}
	if got := maps.Collect(h.Weights(epoch)); !maps.Equal(got, want) || len(h.weights) != 1 {
		t.Fatalf("weights are %v, want %v", got, want)
	}
	h.Add(math.Copysign(0, -1), 9, epoch)
	if got := percentile(&h, 0.5); got != cpu.layout.End(0) {
		t.Fatalf("negative zero gave the median %v", got)
	}
}

func TestRestore(t *testing.T) {
	for name, s := range map[string]Snapshot{
		"negative bucket": {epoch, 1, map[int]uint32{-1: 1}},
		"high bucket":     {epoch, 1, map[int]uint32{176: 1}},
		"negative total":  {epoch, -1, map[int]uint32{1: 1}},
		"huge total":      {epoch, 1e300, map[int]uint32{1: 1}},
		"far reference":   {MaxTime, 1, map[int]uint32{1: 1}},
	} {
		if _, err := Restore(cpu.layout, s); !errors.Is(err, ErrInvalidSnapshot) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	// Upstream once took a histogram with a near-zero first bucket for empty.
	h, err := Restore(cpu.layout, Snapshot{epoch, 1e-6, map[int]uint32{0: 1, 40: 10000}})
	if got := percentile(&h, 0.9); err != nil || got != cpu.layout.End(40) {
		t.Errorf("tiny weights: got %v, %v", got, err)
	}
}

func TestSteadyStateDoesNotAllocate(t *testing.T) {
	h := New(cpu.layout)
	h.Add(0.1, 1, epoch)
	h.Add(2, 1, epoch)
	if want := cpu.layout.Bucket(2) - cpu.layout.Bucket(0.1) + 1; len(h.weights) != want {
		t.Errorf("%d buckets are stored, want %d", len(h.weights), want)
	}
	fractions, values := []float64{0.5, 0.9}, make([]float64, 2)
	if n := testing.AllocsPerRun(100, func() {
		h.Add(1, 1, epoch+60)
		h.Percentiles(fractions, values)
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
