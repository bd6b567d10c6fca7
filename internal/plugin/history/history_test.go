package history

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

// testdata/controller.log has the official controller's lines about one node, which it launched in a mixed batch and then consolidated.
func TestTheLogTellsANodesLife(t *testing.T) {
	g, h := NewWithT(t), &History{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch query := r.URL.Query(); {
		case !strings.HasSuffix(r.URL.Path, "/log"):
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprint(w, `{"kind":"Pod","apiVersion":"v1","spec":{"containers":[{"name":"proxy"},{"name":"main","env":[{"name":"KARPENTER_SERVICE"}]}]}}`)
		case strings.Contains(r.URL.Path, "/leader/") && query.Get("container") == "main" && query.Get("sinceSeconds") == "3600" && query.Has("limitBytes"):
			_, _ = w.Write(lo.Must(os.ReadFile("testdata/controller.log")))
		default:
			w.WriteHeader(http.StatusForbidden)
		}
	}))
	defer server.Close()
	pods := typedcorev1.NewForConfigOrDie(&rest.Config{Host: server.URL}).Pods("kube-system")
	g.Expect(h.ReadLog(t.Context(), pods, "forbidden", time.Hour)).NotTo(Succeed())
	g.Expect(h.ReadLog(t.Context(), pods, "leader", time.Hour)).To(Succeed())
	life := h.Find("general-x24l2", "")
	g.Expect(life).To(And(HaveField("Node", "i-00000000000000013.ec2.internal"), HaveField("Pool", "general"), HaveField("Removal", nodecause.RemovedConsolidated),
		HaveField("For", BeEmpty()), HaveField("Created", Not(BeZero())), HaveField("Ending", BeTemporally(">", life.Created)), HaveField("Gone", BeTemporally(">", life.Ending))))
	g.Expect(h.lives).To(ContainElement(And(HaveField("Replacing", nodecause.RemovedConsolidated), HaveField("Claim", Not(Equal(life.Claim))))))
}

func TestTheLogGivesNamesAndNoErrors(t *testing.T) {
	g, h := NewWithT(t), &History{}
	g.Expect(h.AddLog(strings.NewReader(`panic: not JSON
{"message":"found provisionable pod(s)","reconcileID":"1","Pods":"shop/a-0, shop/a-1 and 3 other(s)"}
{"message":"created nodeclaim","reconcileID":"1","NodePool":{"name":"main"},"NodeClaim":{"name":"main-b"}}
{"message":"failed launching nodeclaim","NodeClaim":{"name":"main-b"},"error":"s3cret"}
{"time":"2026-01-01T10:00:00Z","message":"node removed","Node":"c","NodeClaim":"main-c","NodePool":"main","reason":"Expired","age":"1h0m0s","moved":"Deployment shop/web"}
{"message":"cut sh`))).To(Succeed())
	g.Expect(h.Find("main-b", "")).To(And(HaveField("For", ConsistOf("shop/a-0", "shop/a-1")), HaveField("Detail", "No instance was launched.")))
	g.Expect(h.Explain(nil, "Deployment shop/web")).To(ConsistOf(And(HaveField("Node", "c"), HaveField("Reason", nodecause.RemovedExpired))))
	g.Expect(h.AddLog(strings.NewReader(strings.Repeat("\n", mostLines)))).To(MatchError(ContainSubstring("only its last")))
}

func TestAPodsNameTellsItsWorkload(t *testing.T) {
	g, long := NewWithT(t), strings.Repeat("a", 54)
	g.Expect(workloadOf("shop/report-29979004-8hr2k")).To(Equal("CronJob shop/report"))
	g.Expect(workloadOf("shop/web-59865754-8hr2k")).To(Equal("Deployment shop/web"))
	g.Expect(workloadOf("shop/db-0")).To(Equal("pods shop/db-*"))
	g.Expect(PodsOf("Deployment", long)(long + "-59b8hr2k")).To(BeTrue())
	g.Expect(PodsOf("StatefulSet", "db")("db-12")).To(BeTrue())
	g.Expect(PodsOf("StatefulSet", "db")("db-backup-0")).To(BeFalse())
}

func TestALongMessageIsCutBetweenWords(t *testing.T) {
	NewWithT(t).Expect(Brief(strings.Repeat("insufficient ", 100))).To(MatchRegexp(`^(insufficient ){18}\.\.\.$`))
}

func TestChurnByDriftNeedsReplacementsThatDrift(t *testing.T) {
	g, h, pool := NewWithT(t), &History{}, &karpv1.NodePool{}
	minute := func(n int) time.Time { return time.Date(2030, 1, 1, 0, n, 0, 0, time.UTC) }
	// roll replaces the last three nodes, one at a time.
	roll := func(from int) {
		for i, old := range h.lives[len(h.lives)-3:] {
			old.Removal, old.Ending = nodecause.RemovedDrifted, minute(from+2*i+1)
			h.lives = append(h.lives, &Life{Created: minute(from + 2*i), Registered: true, Replacing: nodecause.RemovedDrifted})
		}
	}
	h.lives = lo.Times(3, func(int) *Life { return &Life{Created: minute(0), Registered: true} })
	roll(5)
	g.Expect(h.Churn(pool)).To(And(HaveField("Removed", 3), HaveField("Churning", false)))
	roll(15)
	g.Expect(h.Churn(pool).Cause).To(ContainSubstring("drift soon after"))
}

func TestChurnByConsolidationNeedsPodsThatComeBackOrReplacementsThatGo(t *testing.T) {
	g, h, pool := NewWithT(t), &History{}, &karpv1.NodePool{}
	pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
	minute := func(n int) time.Time { return time.Date(2030, 1, 1, 0, n, 0, 0, time.UTC) }
	// shrink replaces the last four nodes, one at a time.
	shrink := func(from int) {
		for i, old := range h.lives[len(h.lives)-4:] {
			old.Removal, old.Ending = nodecause.RemovedConsolidated, minute(from+2*i+1)
			h.lives = append(h.lives, &Life{Created: minute(from + 2*i), Registered: true, Replacing: nodecause.RemovedConsolidated})
		}
	}
	h.lives = lo.Times(4, func(int) *Life { return &Life{Created: minute(0), Registered: true} })
	shrink(5)
	g.Expect(h.Churn(pool)).To(And(HaveField("Removed", 4), HaveField("Churning", false)))
	shrink(15)
	g.Expect(h.Churn(pool).Cause).To(ContainSubstring("keeps removing the nodes that it has just launched"))
}
