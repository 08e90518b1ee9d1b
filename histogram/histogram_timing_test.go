package histogram

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	upstream "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/recommender/util"
)

const (
	// fewHistograms fit in the second-level cache; manyHistograms, some 70 MB of
	// ours and 200 MB of upstream's, fit in none.
	fewHistograms  = 64
	manyHistograms = 1 << 17
	sampleCount    = 1 << 12
)

var reported = []float64{0.5, 0.9, 0.95}

// fleet is the same histograms in both implementations, and samples to add.
type fleet struct {
	ours   []Histogram
	theirs []upstream.Histogram
	order  []int32   // a random order of visits
	values []float64 // in cores, for each visit
	noise  [sampleCount]float64
	unix   [sampleCount]int64
	times  [sampleCount]time.Time
}

func newFleet(size int) *fleet {
	random, f := rand.New(rand.NewPCG(1, 2)), &fleet{}
	for i := range sampleCount {
		f.noise[i] = math.Exp(min(max(random.NormFloat64(), -3), 3) * 0.6)
		f.unix[i] = epoch + random.Int64N(8*day)
		f.times[i] = time.Unix(f.unix[i], 0)
	}
	var scales []float64 // typical usage of each histogram
	for range size {
		ours, theirs, scale := New(cpu.layout), cpu.upstream(), 0.1*math.Pow(40, random.Float64())
		for n := range 42 {
			i := random.IntN(sampleCount)
			value := scale * f.noise[i]
			if n < 2 { // the extremes, so that the range has stopped growing
				value = scale * math.Exp(3.6*float64(n)-1.8)
			}
			ours.Add(value, 0.1, f.unix[i])
			theirs.AddSample(value, 0.1, f.times[i])
		}
		f.ours, f.theirs, scales = append(f.ours, ours), append(f.theirs, theirs), append(scales, scale)
	}
	for range max(size, sampleCount) {
		h := random.Int32N(int32(size))
		f.order, f.values = append(f.order, h), append(f.values, scales[h]*f.noise[random.IntN(sampleCount)])
	}
	return f
}

// visit returns the histogram for the nth operation.
func (f *fleet) visit(n int) int32 { return f.order[n&(len(f.order)-1)] }

func benchmarkAdd(b *testing.B, f *fleet) {
	b.Run("plumb", func(b *testing.B) {
		for n := range b.N {
			h, i := f.visit(n), (n+n/sampleCount)&(sampleCount-1)
			f.ours[h].Add(f.values[n&(len(f.values)-1)], 0.1, f.unix[i])
		}
	})
	b.Run("upstream", func(b *testing.B) {
		for n := range b.N {
			h, i := f.visit(n), (n+n/sampleCount)&(sampleCount-1)
			f.theirs[h].AddSample(f.values[n&(len(f.values)-1)], 0.1, f.times[i])
		}
	})
}

func benchmarkPercentiles(b *testing.B, f *fleet) {
	values := make([]float64, len(reported))
	for h := range fewHistograms {
		f.ours[h].Percentiles(reported, values)
		for i, fraction := range reported {
			if want := f.theirs[h].Percentile(fraction); values[i] != want {
				b.Fatalf("percentile %v is %v, want %v", fraction, values[i], want)
			}
		}
	}
	b.Run("plumb", func(b *testing.B) {
		for n := range b.N {
			f.ours[f.visit(n)].Percentiles(reported, values)
		}
	})
	b.Run("upstream", func(b *testing.B) {
		for n := range b.N {
			h := f.theirs[f.visit(n)]
			for i, fraction := range reported {
				values[i] = h.Percentile(fraction)
			}
		}
	})
}

func BenchmarkAdd(b *testing.B)                 { benchmarkAdd(b, newFleet(fewHistograms)) }
func BenchmarkAddUncached(b *testing.B)         { benchmarkAdd(b, newFleet(manyHistograms)) }
func BenchmarkPercentiles(b *testing.B)         { benchmarkPercentiles(b, newFleet(fewHistograms)) }
func BenchmarkPercentilesUncached(b *testing.B) { benchmarkPercentiles(b, newFleet(manyHistograms)) }

func BenchmarkMerge(b *testing.B) {
	f := newFleet(fewHistograms)
	b.Run("plumb", func(b *testing.B) {
		sum := New(cpu.layout)
		for n := range b.N {
			sum.Merge(&f.ours[f.visit(n)])
		}
	})
	b.Run("upstream", func(b *testing.B) {
		sum := cpu.upstream()
		for n := range b.N {
			sum.Merge(f.theirs[f.visit(n)])
		}
	})
}

func BenchmarkCheckpointRoundTrip(b *testing.B) {
	f := newFleet(fewHistograms)
	b.Run("plumb", func(b *testing.B) {
		for n := range b.N {
			if h, err := Restore(cpu.layout, f.ours[f.visit(n)].Snapshot(epoch+8*day)); err != nil || h.Empty() {
				b.Fatal("lost the histogram:", err)
			}
		}
	})
	b.Run("upstream", func(b *testing.B) {
		for n := range b.N {
			saved, err := f.theirs[f.visit(n)].SaveToChekpoint()
			if err != nil {
				b.Fatal(err)
			}
			if err := cpu.upstream().LoadFromCheckpoint(saved); err != nil {
				b.Fatal(err)
			}
		}
	})
}
