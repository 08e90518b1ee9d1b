package histogram

import (
	"math"
	"sort"
	"time"
)

const (
	// growth is the width of a bucket relative to the one before it.
	growth = 1.05

	// cellShift keeps a float's exponent and five mantissa bits. Such a cell
	// spans at most 3.2%, so it holds at most one bucket edge.
	cellShift = 52 - 5
	cellMask  = 1<<cellShift - 1
)

// Layout fixes the buckets and the decay rate. It is immutable, and shared by
// all histograms of one resource.
type Layout struct {
	starts []float64 // starts[b] is the nominal lower edge of bucket b
	// cells begins below the first edge and ends beyond the last. An entry plus the
	// low bits of a float in that cell, shifted down, is the float's bucket: the sum
	// carries exactly at the edge.
	cells     []uint64
	firstCell uint64
	decay
}

// NewLayout returns buckets that begin with one of width firstWidth and cover
// values up to maxValue, which must take at most 256 of them. halfLife must be
// at least a second.
func NewLayout(firstWidth, maxValue float64, halfLife time.Duration) *Layout {
	ratio := float64(growth) // not a constant: upstream rounds ratio-1 in float64
	position := func(value float64) float64 {
		return math.Log(value*(ratio-1)/firstWidth+1) / math.Log(ratio)
	}
	count := int(math.Ceil(position(maxValue))) + 1
	if count > 256 || halfLife < time.Second {
		panic("histogram: unsupported layout")
	}
	l := &Layout{starts: make([]float64, count)}
	l.fill(halfLife)
	// edges[b] is the bits of the least float beyond bucket b. It differs from
	// starts[b+1] in the last bits, because upstream finds buckets with a logarithm.
	edges := make([]uint64, count-1)
	for b := 1; b < count; b++ {
		l.starts[b] = firstWidth * (math.Pow(ratio, float64(b)) - 1) / (ratio - 1)
		low := math.Float64bits(l.starts[b] * 0.999)
		span := int(math.Float64bits(l.starts[b]*1.001) - low)
		offset := sort.Search(span, func(i int) bool {
			value := math.Float64frombits(low + uint64(i))
			return value >= firstWidth && int(position(value)) >= b
		})
		edges[b-1] = low + uint64(offset)
	}

	l.firstCell = edges[0]>>cellShift - 1
	for cell := l.firstCell; cell <= edges[count-2]>>cellShift+1; cell++ {
		bucket := sort.Search(len(edges), func(b int) bool { return cell<<cellShift < edges[b] })
		entry := uint64(bucket) << cellShift
		if bucket < len(edges) && edges[bucket]>>cellShift == cell {
			entry += 1<<cellShift - edges[bucket]&cellMask
		}
		l.cells = append(l.cells, entry)
	}
	return l
}

// Bucket returns the bucket of a finite value that is not negative.
func (l *Layout) Bucket(value float64) int {
	if bucket, ok := l.bucketWithin(math.Abs(value)); ok {
		return bucket
	}
	return len(l.starts) - 1
}

// bucketWithin reports false for what is beyond the cells, as are negative values,
// infinities and NaN.
func (l *Layout) bucketWithin(value float64) (int, bool) {
	bits := math.Float64bits(value)
	if cell := bits>>cellShift - l.firstCell; cell < uint64(len(l.cells)) {
		return int((l.cells[cell] + bits&cellMask) >> cellShift), true
	}
	return 0, bits>>cellShift < l.firstCell
}

// Buckets returns the number of buckets.
func (l *Layout) Buckets() int { return len(l.starts) }

// End returns the value that stands for a bucket: its upper edge, or the lower
// edge of the last one, which has no other.
func (l *Layout) End(bucket int) float64 { return l.starts[min(bucket+1, len(l.starts)-1)] }

// HalfLife returns the time in which a sample loses half of its weight.
func (l *Layout) HalfLife() time.Duration { return l.halfLife }

// referenceNear returns the nearest whole half-life, counted from Go's zero
// time. Upstream can only rescale a checkpoint exactly from such a time.
func (l *Layout) referenceNear(at int64) int64 { return time.Unix(at, 0).Round(l.halfLife).Unix() }
