package plan_test

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"
)

func TestOptingInToPackingShowsItsNodesAndItsBill(t *testing.T) {
	pool := allowing("m5.large, g5.xlarge")
	for plumbline, after := range map[bool]float64{true: 3 * 0.096, false: 1.006} {
		g, w := NewWithT(t), newWorld(plumbline, pool, idClass)
		w.launch("main", "g5.xlarge", "subnet-a1", "")
		for i := range 3 {
			w.addPod(fmt.Sprint("web-", i), "main-0", `{spec: `+requesting("1")+`}`)
		}
		p := w.plan(merged(pool, `{metadata: {annotations: {plumbline/packing: Cheapest}}}`))
		g.Expect(p.Bill).To(And(HaveField("Before", hourly(1.006)), HaveField("After", hourly(after))))
		if plumbline {
			g.Expect(p.Nodes).To(ConsistOf(And(HaveField("Estimated", true), HaveField("Reasons", ConsistOf(HaveField("Message", ContainSubstring("several new nodes")))))))
			g.Expect(p.NewNodes).To(HaveLen(3))
		}
	}
}
