package awssim

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"html"
	"net/http"
	"reflect"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
)

// Error is an AWS error reply.
type Error struct {
	Code    string
	Message string
	// Status is the HTTP status; 400 if unset.
	Status int
}

func (e *Error) Error() string { return e.Code + ": " + e.Message }

func errorf(code, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// operation is one API action. Its handler runs with the simulator locked.
type operation struct {
	input  reflect.Type
	handle func(*Simulator, any) (any, *Error)
}

func handler[In, Out any](handle func(*Simulator, *In) (*Out, *Error)) operation {
	return operation{reflect.TypeFor[In](), func(s *Simulator, in any) (any, *Error) { return handle(s, in.(*In)) }}
}

// operations are the actions of Karpenter's official IAM policy that the simulator serves, and RebootInstances,
// which Karpenter's RebootForRepair gate adds to it. Any other is denied.
var operations = map[string]operation{
	"ec2:CreateFleet":                   handler((*Simulator).createFleet),
	"ec2:CreateLaunchTemplate":          handler((*Simulator).createLaunchTemplate),
	"ec2:CreateTags":                    handler((*Simulator).createTags),
	"ec2:DeleteLaunchTemplate":          handler((*Simulator).deleteLaunchTemplate),
	"ec2:DescribeCapacityReservations":  handler((*Simulator).describeCapacityReservations),
	"ec2:DescribeImages":                handler((*Simulator).describeImages),
	"ec2:DescribeInstanceStatus":        handler((*Simulator).describeInstanceStatus),
	"ec2:DescribeInstanceTypeOfferings": handler((*Simulator).describeInstanceTypeOfferings),
	"ec2:DescribeInstanceTypes":         handler((*Simulator).describeInstanceTypes),
	"ec2:DescribeInstances":             handler((*Simulator).describeInstances),
	"ec2:DescribeLaunchTemplates":       handler((*Simulator).describeLaunchTemplates),
	"ec2:DescribeSecurityGroups":        handler((*Simulator).describeSecurityGroups),
	"ec2:DescribeSpotPriceHistory":      handler((*Simulator).describeSpotPriceHistory),
	"ec2:DescribeSubnets":               handler((*Simulator).describeSubnets),
	"ec2:RebootInstances":               handler((*Simulator).rebootInstances),
	"ec2:RunInstances":                  handler((*Simulator).runInstances),
	"ec2:TerminateInstances":            handler((*Simulator).terminateInstances),
	"eks:DescribeCluster":               handler((*Simulator).describeCluster),
	"iam:AddRoleToInstanceProfile":      handler((*Simulator).addRoleToInstanceProfile),
	"iam:CreateInstanceProfile":         handler((*Simulator).createInstanceProfile),
	"iam:DeleteInstanceProfile":         handler((*Simulator).deleteInstanceProfile),
	"iam:GetInstanceProfile":            handler((*Simulator).getInstanceProfile),
	"iam:ListInstanceProfiles":          handler((*Simulator).listInstanceProfiles),
	"iam:RemoveRoleFromInstanceProfile": handler((*Simulator).removeRoleFromInstanceProfile),
	"pricing:GetProducts":               handler((*Simulator).getProducts),
	"sqs:DeleteMessage":                 handler((*Simulator).deleteMessage),
	"sqs:GetQueueUrl":                   handler((*Simulator).getQueueURL),
	"sqs:ReceiveMessage":                handler((*Simulator).receiveMessage),
	"ssm:GetParameter":                  handler((*Simulator).getParameter),
}

// request is one call, in whichever protocol its service speaks.
type request struct {
	service, action string
	decode          func(input any) error
}

func identify(r *http.Request) request {
	if target := r.Header.Get("X-Amz-Target"); target != "" {
		prefix, action, _ := strings.Cut(target, ".")
		service := map[string]string{"AmazonSQS": "sqs", "AmazonSSM": "ssm", "AWSPriceListService": "pricing"}[prefix]
		return request{cmp.Or(service, prefix), action, json.NewDecoder(r.Body).Decode}
	}
	if r.Method == http.MethodGet && r.URL.Path == "/clusters/"+ClusterName {
		return request{"eks", "DescribeCluster", func(any) error { return nil }}
	}
	service := map[string]string{"2016-11-15": "ec2", "2010-05-08": "iam"}[r.FormValue("Version")]
	return request{service, r.FormValue("Action"), func(input any) error {
		return parseParameters(r.Form).decode(reflect.ValueOf(input).Elem())
	}}
}

// An answer of more than one packet waits as if it crossed a network. One that comes at once can be cut off by the
// SDK's own race, which wholeRequests describes, and on a busy machine a controller then loses all three attempts.
const (
	onePacket = 1500
	roundTrip = 20 * time.Millisecond
)

func (s *Simulator) serve(w http.ResponseWriter, r *http.Request) {
	req := identify(r)
	call := Call{Action: req.action, Received: time.Now()}
	op, allowed := operations[req.service+":"+req.action]
	if !allowed {
		call.Err = denied("%s:%s is outside Karpenter's IAM policy", req.service, req.action)
	} else {
		call.Input = reflect.New(op.input).Interface()
		if err := req.decode(call.Input); err != nil {
			call.Err = errorf("UnknownParameter", "%v", err)
		}
	}
	poll, isPoll := call.Input.(*sqs.ReceiveMessageInput)
	emptyPoll := isPoll && !s.awaitMessage(r.Context(), poll)
	if s.takeToken(req.action) {
		// Like EC2, finish the work even when the caller has gone.
		time.Sleep(s.latencyOf(req.action))
	} else {
		call.Err = Throttled
	}

	s.mu.Lock()
	var output any
	if call.Err == nil {
		call.Err = s.injectedError(call)
	}
	if call.Err == nil {
		output, call.Err = op.handle(s, call.Input)
	}
	if !emptyPoll {
		s.calls = append(s.calls, call)
	}
	body := req.reply(output, call.Err)
	s.mu.Unlock()

	if len(body) > onePacket {
		time.Sleep(roundTrip)
	}
	w.Header().Set("X-Amzn-Requestid", "00000000-0000-0000-0000-000000000000")
	if call.Err != nil {
		w.WriteHeader(cmp.Or(call.Err.Status, http.StatusBadRequest))
	}
	_, _ = w.Write(body) // The caller may have been killed.
}

func (r request) reply(output any, failure *Error) []byte {
	var body bytes.Buffer
	var detail string
	if failure != nil {
		detail = fmt.Sprintf("<Error><Code>%s</Code><Message>%s</Message></Error>", failure.Code, html.EscapeString(failure.Message))
	}
	switch {
	case r.service == "ec2" && failure != nil:
		body.WriteString("<Response><Errors>" + detail + "</Errors></Response>")
	case r.service == "ec2":
		ec2XML.encode(&body, r.action+"Response", reflect.ValueOf(output))
	case r.service == "iam" && failure != nil:
		body.WriteString("<ErrorResponse>" + detail + "</ErrorResponse>")
	case r.service == "iam":
		body.WriteString("<" + r.action + "Response>")
		iamXML.encode(&body, r.action+"Result", reflect.ValueOf(output))
		body.WriteString("</" + r.action + "Response>")
	default:
		if failure != nil {
			output = document{"__type": failure.Code, "message": failure.Message}
		}
		if err := json.NewEncoder(&body).Encode(output); err != nil {
			panic(err)
		}
	}
	return body.Bytes()
}

// document is a reply of the services that speak JSON.
type document map[string]any

func denied(format string, args ...any) *Error {
	return &Error{Code: "UnauthorizedOperation", Message: fmt.Sprintf(format, args...), Status: http.StatusForbidden}
}

var errDryRun = &Error{Code: "DryRunOperation", Message: "Request would have succeeded, but DryRun flag is set.", Status: http.StatusPreconditionFailed}
