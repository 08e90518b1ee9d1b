package kube

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/plumb-vpa/plumb/recommender/usage"
)

// ParseQuantity is resource.ParseQuantity for text that the API server has not
// vetted: it refuses the lengths and exponents that would take minutes to expand.
func ParseQuantity(text string) (resource.Quantity, error) {
	exponent := strings.IndexAny(text, "eE")
	if len(text) <= 64 && (exponent < 0 || len(text)-exponent <= 4) {
		if quantity, err := resource.ParseQuantity(text); err == nil {
			return quantity, nil
		}
	}
	return resource.Quantity{}, fmt.Errorf("%.40q is not a quantity", text)
}

// Amount returns millicores or bytes, rounded up, between -1 and twice
// usage.MaxAmount, which leaves room for an upper bound that was rounded.
func Amount(r usage.Resource, quantity *resource.Quantity) int64 {
	scale, factor := resource.Scale(0), 1.0
	if r == usage.CPU {
		scale, factor = resource.Milli, 1000
	}
	switch rough := quantity.AsApproximateFloat64() * factor; {
	case rough < 0:
		return -1
	case rough > 2*usage.MaxAmount:
		return 2 * usage.MaxAmount
	}
	return quantity.ScaledValue(scale)
}

// ParseAmount is ParseQuantity followed by Amount.
func ParseAmount(r usage.Resource, text string) (int64, error) {
	quantity, err := ParseQuantity(text)
	return Amount(r, &quantity), err
}

// FormatAmount returns the canonical quantity for millicores or bytes.
func FormatAmount(r usage.Resource, amount int64) string {
	if r == usage.CPU {
		return resource.NewMilliQuantity(amount, resource.DecimalSI).String()
	}
	return resource.NewQuantity(amount, resource.BinarySI).String()
}

// Readable rounds millicores or bytes for people. Zero is a dash.
func Readable(r usage.Resource, amount int64) string {
	size := max(amount, -amount)
	switch {
	case amount == 0:
		return "-"
	case size >= usage.MaxAmount:
		return "any"
	case r == usage.CPU && size < 10_000:
		return fmt.Sprintf("%dm", amount)
	case r == usage.CPU:
		return fmt.Sprintf("%.1f", float64(amount)/1000)
	case size < 1<<20:
		return fmt.Sprintf("%dKi", amount/(1<<10))
	case size < 10<<30:
		return fmt.Sprintf("%dMi", amount/(1<<20))
	}
	return fmt.Sprintf("%.1fGi", float64(amount)/(1<<30))
}
