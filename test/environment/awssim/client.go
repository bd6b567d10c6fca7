package awssim

import (
	"bytes"
	"io"
	"net/http"

	"github.com/aws/aws-sdk-go-v2/aws"
)

// Config points an SDK client in the test's own process at the simulator. It makes one attempt at each call, so that a
// test sees each fault that it planted, and counts each request once.
func (s *Simulator) Config() aws.Config {
	return aws.Config{
		Region: s.Region(), BaseEndpoint: new(s.URL()), Credentials: aws.AnonymousCredentials{},
		RetryMaxAttempts: 1, HTTPClient: wholeRequests{},
	}
}

// wholeRequests reads a request's body before sending it. The SDK closes the body as soon as the answer's headers come.
// Over loopback that can be before net/http's last read of it, which then fails and closes the connection under an
// answer that is still being read.
type wholeRequests struct{}

func (wholeRequests) Do(request *http.Request) (*http.Response, error) {
	if request.Body != nil {
		body, err := io.ReadAll(request.Body)
		if err != nil {
			return nil, err
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	return http.DefaultTransport.RoundTrip(request)
}
