package search

import "math"

// Rates are ways of pricing resources, by none of which a machine's room is worth more than the machine.
type Rates [][Dimensions]float64

// RatesOf prices each resource by itself, and CPU with memory in several proportions.
func RatesOf(machines []Machine) (rates Rates) {
	const bytesPerMilliCPU = (1 << 30) / 1000.0
	for d := range Dimensions {
		var alone [Dimensions]float64
		alone[d] = 1
		rates = append(rates, alone)
	}
	// In EC2's list, a vCPU costs as much as 8 to 16 GiB.
	for _, gibPerCPU := range []float64{2, 4, 7, 10, 13, 16, 24} {
		rates = append(rates, [Dimensions]float64{CPU: gibPerCPU * bytesPerMilliCPU, Memory: 1})
	}
	for i := range rates {
		scale := math.Inf(1)
		for _, machine := range machines {
			if worth := dot(&rates[i], &machine.Room); worth > 0 {
				scale = min(scale, machine.Price/worth)
			}
		}
		if math.IsInf(scale, 1) {
			scale = 0
		}
		for d := range rates[i] {
			rates[i][d] *= scale
		}
	}
	return rates
}

// Least is a price below which no mix of the machines holds the requests.
func (r Rates) Least(requests Vector) (least float64) {
	for i := range r {
		least = max(least, dot(&r[i], &requests))
	}
	return least
}

func dot(rate *[Dimensions]float64, v *Vector) (sum float64) {
	for d := range v {
		sum += rate[d] * float64(v[d])
	}
	return sum
}
