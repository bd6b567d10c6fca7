package cli

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/samber/lo"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// dripping answers each request with one byte after each of its pauses.
type dripping []time.Duration

func (d dripping) RoundTrip(request *http.Request) (*http.Response, error) {
	body, writer := io.Pipe()
	go func() {
		defer func() { writer.CloseWithError(request.Context().Err()) }()
		for _, pause := range d {
			select {
			case <-request.Context().Done():
				return
			case <-time.After(pause):
				_, _ = writer.Write([]byte("x"))
			}
		}
	}()
	return &http.Response{Body: body}, nil
}

func TestOnlySilenceEndsACommandUnlessATimeoutIsGiven(t *testing.T) {
	steady := dripping(lo.Times(30, func(int) time.Duration { return 20 * time.Second }))
	for name, c := range map[string]struct {
		server        dripping
		timeout       *time.Duration
		notice, cause string
	}{
		"ten minutes of answer":    {steady, nil, "for up to 30s", ""},
		"silence in mid-answer":    {dripping{time.Second, time.Hour}, nil, "for up to 30s", "sent nothing for 30s"},
		"a timeout bounds it all":  {steady, new(time.Minute), "for up to 1m0s", "--request-timeout of 1m0s"},
		"a timeout allows silence": {dripping{50 * time.Second}, new(time.Minute), "for up to 1m0s", ""},
		"a timeout of 0 is none":   {dripping{time.Hour}, new(time.Duration(0)), "server\n", ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			g, stderr, config := NewWithT(t), gbytes.NewBuffer(), &rest.Config{Timeout: lo.FromPtr(c.timeout)}
			ctx := watchRequests(t.Context(), config, c.timeout != nil, startProgress(stderr, false, 0))
			response, err := config.WrapTransport(c.server).RoundTrip(&http.Request{})
			g.Expect(err).NotTo(HaveOccurred())
			_, err = io.ReadAll(response.Body)
			g.Expect(response.Body.Close()).To(Succeed())
			g.Expect(string(stderr.Contents())).To(And(MatchRegexp("^Waiting for the API .*\n$"), ContainSubstring(c.notice)), name)
			if c.cause != "" {
				g.Expect(err).To(HaveOccurred(), name)
				g.Expect(context.Cause(ctx)).To(MatchError(ContainSubstring(c.cause)), name)
				return
			}
			time.Sleep(time.Hour)
			g.Expect(errors.Join(err, ctx.Err())).To(Succeed(), name)
		})
	}
}

// busy turns away that many requests, and answers the next.
type busy struct {
	refusals, status int
	retryAfter       string
}

func (b *busy) RoundTrip(*http.Request) (*http.Response, error) {
	if b.refusals--; b.refusals < 0 {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: b.status, Header: http.Header{"Retry-After": {b.retryAfter}}, Body: http.NoBody}, nil
}

func TestBeingToldToRetryIsNoAnswer(t *testing.T) {
	for name, c := range map[string]struct {
		server busy
		status int
		cause  string
	}{
		"for a while":   {busy{1, 429, "20"}, 200, ""},
		"for ever":      {busy{1000, 429, "20"}, 0, "turned a request away for 30s, with 429 Too Many Requests"},
		"in an hour":    {busy{1, 503, "3600"}, 0, "turned a request away for 30s, with 503 Service Unavailable"},
		"over and over": {busy{1000, 429, "1"}, 429, ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			g, stderr, config := NewWithT(t), gbytes.NewBuffer(), &rest.Config{}
			ctx := watchRequests(t.Context(), config, false, startProgress(stderr, false, 0))
			response, err := config.WrapTransport(&c.server).RoundTrip(&http.Request{})
			g.Expect(string(stderr.Contents())).To(HavePrefix("Waiting for the API server, which is busy, for up to 30s"), name)
			if c.cause != "" {
				g.Expect(err).To(HaveOccurred(), name)
				g.Expect(context.Cause(ctx)).To(MatchError(ContainSubstring(c.cause)), name)
				return
			}
			g.Expect(errors.Join(err, ctx.Err(), response.Body.Close())).To(Succeed(), name)
			g.Expect(response).To(And(HaveField("StatusCode", c.status), HaveField("Header", BeEmpty())), name)
		})
	}
}

func TestACredentialPluginIsNamedAndGivenItsTime(t *testing.T) {
	for takes, notice := range map[time.Duration]string{time.Second: "", time.Hour: "Waiting for the kubeconfig's credential plugin, aws\n"} {
		synctest.Test(t, func(t *testing.T) {
			g, stderr := NewWithT(t), gbytes.NewBuffer()
			config := &rest.Config{ExecProvider: &clientcmdapi.ExecConfig{Command: "/usr/bin/aws"}}
			ctx := watchRequests(t.Context(), config, false, startProgress(stderr, false, 0))
			time.Sleep(takes)
			response, err := config.WrapTransport(&busy{}).RoundTrip(&http.Request{})
			g.Expect(errors.Join(err, response.Body.Close())).To(Succeed())
			time.Sleep(time.Hour)
			g.Expect(ctx.Err()).To(Succeed())
			g.Expect(string(stderr.Contents())).To(Equal(notice))
		})
	}
}
