package status

import (
	"context"
	"fmt"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/text"
)

func (s *survey) bill(ctx context.Context, waste float64) error {
	claims, err := s.claims(ctx)
	if err != nil {
		return err
	}
	bill := &Bill{Waste: waste}
	for _, claim := range claims {
		if claim.Status.ProviderID == "" {
			continue
		}
		hourly, source := s.picture.Price(prices.OfferingOfNode(claim.Labels))
		if bill.Nodes++; source == "" {
			bill.Unpriced++
			continue
		}
		bill.Hourly, bill.PriceSource = bill.Hourly+hourly, source
	}
	s.report.Bill = bill

	line := Line{Level: OK, Topic: Cost, Summary: fmt.Sprintf("$%.2f an hour", bill.Hourly)}
	if bill.PriceSource == prices.Static {
		line.Summary += " at built-in prices"
	}
	// A price that is missing says nothing of the cluster's health, so this is not Unknown.
	if bill.Unpriced > 0 {
		line.Level, line.Summary = Warning, fmt.Sprintf("%s, plus %s with no known price", line.Summary, text.Count(bill.Unpriced, "node"))
		if bill.Unpriced == bill.Nodes {
			line.Summary = "Not known, as no node has a known price"
		}
		if _, err := s.picture.Prices(); err != nil && s.picture.Problem() == "" {
			line.Detail = "The controller's prices could not be read: " + err.Error()
		}
	}
	s.add(line)
	return nil
}
