package cluster

import (
	"math"
	"math/rand/v2"
	"time"
)

// Varying returns usage that depends only on its seeds and the minute: a daily
// wave, noise, and now and then a memory spike of one minute. Replicas of one
// workload share the first seed. Containers other than app use a tenth.
func Varying(workload, replica uint64) Usage {
	random := rand.New(rand.NewPCG(workload, 0))
	cpu, memory, phase := 50*math.Pow(40, random.Float64()), 200*Mi*math.Pow(15, random.Float64()), random.Float64()
	return func(container string, at time.Time) (int64, int64) {
		minute, share := uint64(at.Unix()/60), 1.0
		if container != "app" {
			share = 0.1
		}
		var noise rand.PCG
		noise.Seed(workload<<20+replica, minute*0x9e3779b97f4a7c15)
		uniform := func() float64 { return float64(noise.Uint64()>>11) / (1 << 53) }
		wave, spike := math.Sin(2*math.Pi*(float64(minute%1440)/1440+phase)), 1.0
		if uniform() < 1.0/2000 {
			spike = 1.5
		}
		return int64(share * cpu * (1 + 0.4*wave) * math.Exp(uniform()+uniform()+uniform()-1.5)),
			int64(share * memory * (1 + 0.1*wave + 0.05*uniform()) * spike)
	}
}
