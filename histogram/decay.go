package histogram

import "math"

const (
	stepBits         = 8
	stepsPerHalfLife = 1 << stepBits

	// zeroStep shifts the steps so that they are positive, and so that their
	// whole half-lives are a float's biased exponent.
	zeroStep = 1023 * stepsPerHalfLife
)

// stepFactors[i] is 2^(i/stepsPerHalfLife).
var stepFactors = func() (factors [stepsPerHalfLife]float64) {
	for i := range factors {
		factors[i] = math.Exp2(float64(i) / stepsPerHalfLife)
	}
	return factors
}()

// factor returns 2^(seconds/halfLife) to a relative error below 1e-11, and zero
// where that underflows. seconds must be less than 1000 half-lives.
func (l *Layout) factor(seconds int64) float64 {
	steps := float64(seconds)*l.stepsPerSecond + zeroStep
	if steps < 0 {
		return 0
	}
	whole := int64(steps)
	rest := (steps - float64(whole)) * (math.Ln2 / stepsPerHalfLife)
	power := math.Float64frombits(uint64(whole>>stepBits) << 52)
	return power * stepFactors[uint8(whole)] * (1 + rest*(1+rest*(1.0/2+rest*(1.0/6))))
}
