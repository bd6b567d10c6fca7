package operator

import (
	"github.com/awslabs/operatorpkg/controller"

	"github.com/plumbline/plumbline/internal/controller/bill"
)

// billGauges adds the gauges of each pool's bill and floor.
func billGauges(p parts, controllers []controller.Controller) ([]controller.Controller, error) {
	return append(controllers, bill.NewGauges(p.GetClient(), p.cloud.whole.GetInstanceTypes)), nil
}
