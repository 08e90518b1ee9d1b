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

	// maxHalfLives is how far samples may run ahead of the reference time
	// before the weights are rescaled to keep them finite.
	maxHalfLives = 100
)

// Layout fixes the buckets and the decay rate. It is immutable, and shared by
// all histograms of one resource.
type Layout struct {
	starts []float64 // starts[b] is the nominal lower edge of bucket b
	// limits[b] is the least float beyond bucket b. It differs from starts[b+1]
	// in the last bits, because upstream finds buckets with a logarithm.
	limits    []float64
	cells     []uint8 // bucket of the least value in each cell
	firstCell int

	halfLife       time.Duration
	stepsPerSecond float64
	horizon        int64 // maxHalfLives, in seconds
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
	l := &Layout{
		starts:         make([]float64, count),
		limits:         make([]float64, count),
		halfLife:       halfLife,
		stepsPerSecond: stepsPerHalfLife / halfLife.Seconds(),
		horizon:        int64(maxHalfLives * halfLife.Seconds()),
	}
	for b := 1; b < count; b++ {
		l.starts[b] = firstWidth * (math.Pow(ratio, float64(b)) - 1) / (ratio - 1)
		low := math.Float64bits(l.starts[b] * 0.999)
		span := int(math.Float64bits(l.starts[b]*1.001) - low)
		offset := sort.Search(span, func(i int) bool {
			value := math.Float64frombits(low + uint64(i))
			return value >= firstWidth && int(position(value)) >= b
		})
		l.limits[b-1] = math.Float64frombits(low + uint64(offset))
	}
	l.limits[count-1] = math.Inf(1)

	l.firstCell = cellOf(l.limits[0]) - 1
	for cell := l.firstCell; cell <= cellOf(l.limits[count-2])+1; cell++ {
		least := math.Float64frombits(uint64(cell) << cellShift)
		l.cells = append(l.cells, uint8(sort.Search(count, func(b int) bool { return least < l.limits[b] })))
	}
	return l
}

func cellOf(value float64) int { return int(int64(math.Float64bits(value)) >> cellShift) }

// Bucket returns the bucket of a finite value.
func (l *Layout) Bucket(value float64) int {
	bucket := int(l.cells[min(max(cellOf(value)-l.firstCell, 0), len(l.cells)-1)])
	beyond := 0 // written so that it compiles without a branch, which would be unpredictable
	if value >= l.limits[bucket] {
		beyond = 1
	}
	return bucket + beyond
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
