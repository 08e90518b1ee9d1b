package histogram

import (
	"math"
	"time"
)

const (
	// maxHalfLives is how far samples may run ahead of the reference time before
	// the weights are rescaled to keep them finite.
	maxHalfLives = 100
	// maxHorizon, about eight years, bounds the tables for very long half-lives.
	maxHorizon = 1 << 28
)

// decay gives 2^(seconds/halfLife) as the product of three table entries, one for
// each byte of the seconds and one for the rest.
type decay struct {
	halfLife time.Duration
	// The tables cover the seconds from -horizon to horizon.
	horizon     int64
	high        []float64
	middle, low [256]float64
}

func (d *decay) fill(halfLife time.Duration) {
	d.halfLife, d.horizon = halfLife, min(int64(maxHalfLives*halfLife.Seconds()), maxHorizon)
	for i := range int64(256) {
		d.middle[i], d.low[i] = d.compute(i<<8), d.compute(i)
	}
	for seconds := -d.horizon; seconds <= d.horizon; seconds += 1 << 16 {
		d.high = append(d.high, d.compute(seconds))
	}
}

func (d *decay) factor(seconds int64) float64 {
	if factor, near := d.lookUp(seconds); near {
		return factor
	}
	return d.compute(seconds)
}

func (d *decay) compute(seconds int64) float64 {
	return math.Exp2(float64(seconds) / d.halfLife.Seconds())
}

// lookUp is factor for seconds within the horizon. It reports false for others.
func (d *decay) lookUp(seconds int64) (float64, bool) {
	i := uint64(seconds + d.horizon)
	if i > uint64(2*d.horizon) {
		return 0, false
	}
	return d.high[i>>16] * (d.middle[uint8(i>>8)] * d.low[uint8(i)]), true
}
