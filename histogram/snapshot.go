package histogram

import (
	"errors"
	"fmt"
	"math"
)

// snapshotScale is the weight of the heaviest bucket in a Snapshot.
const snapshotScale = 10000

// ErrInvalidSnapshot is wrapped by every error of Restore.
var ErrInvalidSnapshot = errors.New("invalid histogram")

// Snapshot is a histogram as a v3 checkpoint holds it.
type Snapshot struct {
	Reference int64 // the time at which the weights add up to Total
	Total     float64
	Weights   map[int]uint32 // relative weight by bucket
}

// Snapshot returns h with a reference time near at, which should be the time of
// the latest sample. That keeps it meaningful if the half-life is later changed.
func (h *Histogram) Snapshot(at int64) Snapshot {
	if h.Empty() {
		return Snapshot{}
	}
	s := Snapshot{Reference: h.layout.referenceNear(at), Weights: make(map[int]uint32, len(h.weights))}
	heaviest := 0.0
	for _, weight := range h.Weights(s.Reference) {
		heaviest = max(heaviest, weight)
		s.Total += weight
	}
	for bucket, weight := range h.Weights(s.Reference) {
		if scaled := uint32(math.Round(weight / heaviest * snapshotScale)); scaled > 0 {
			s.Weights[bucket] = scaled
		}
	}
	return s
}

// Restore returns the histogram that a snapshot describes.
func Restore(layout *Layout, s Snapshot) (Histogram, error) {
	h := New(layout)
	if !(s.Total >= 0 && s.Total <= maxAmount) {
		return h, fmt.Errorf("%w: total weight %g", ErrInvalidSnapshot, s.Total)
	}
	from, to, sum := layout.Buckets(), 0, 0.0
	for bucket, weight := range s.Weights {
		if bucket < 0 || bucket >= layout.Buckets() {
			return h, fmt.Errorf("%w: a bucket is not between 0 and %d", ErrInvalidSnapshot, layout.Buckets()-1)
		}
		if weight > 0 {
			from, to, sum = min(from, bucket), max(to, bucket+1), sum+float64(weight)
		}
	}
	if sum == 0 || s.Total/sum == 0 {
		return h, nil
	}
	if uint64(s.Reference) >= MaxTime {
		return h, fmt.Errorf("%w: reference time out of range", ErrInvalidSnapshot)
	}
	h.cover(from, to)
	h.reference, h.total = s.Reference, s.Total
	for bucket, weight := range s.Weights {
		if weight > 0 {
			h.weights[bucket-from] = float64(weight) * (s.Total / sum)
		}
	}
	return h, nil
}
