package awssim

import (
	"context"
	"crypto/md5" //nolint:gosec // SQS's protocol asks for it.
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/samber/lo"
)

// QueueName is the account's one SQS queue, which gets EC2's events as Karpenter's EventBridge rules would send them.
const QueueName = "sandbox"

// message is an event in the queue. One that is received and not deleted shows again.
type message struct {
	id, body string
	visible  time.Time
}

// Interrupt warns that EC2 will take a spot instance back, and terminates it after the notice. EC2 gives two minutes.
func (s *Simulator) Interrupt(instanceID string, notice time.Duration) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	instance, found := lo.Find(s.instances, func(i *Instance) bool { return i.ID == instanceID && !i.Terminated })
	if !found {
		return fmt.Errorf("no instance %s is running", instanceID)
	}
	if instance.CapacityType != spot {
		return fmt.Errorf("instance %s is %s, and EC2 interrupts only spot instances", instanceID, instance.CapacityType)
	}
	s.publish("EC2 Spot Instance Interruption Warning", document{"instance-id": instanceID, "instance-action": "terminate"})
	time.AfterFunc(notice, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.terminate(instance)
	})
	return nil
}

// QueueLength counts the messages that have not been deleted.
func (s *Simulator) QueueLength() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.messages)
}

func (s *Simulator) publish(detailType string, detail document) {
	id := s.newID("message")
	s.messages = append(s.messages, &message{id: id, body: string(lo.Must(json.Marshal(document{
		"version": "0", "id": id, "source": "aws.ec2", "account": accountID, "region": s.Region(), "time": time.Now().UTC(),
		"detail-type": detailType, "detail": detail,
	})))})
}

// awaitMessage is SQS's long poll. It reports whether there is a message to receive.
func (s *Simulator) awaitMessage(ctx context.Context, in *sqs.ReceiveMessageInput) bool {
	for deadline := time.Now().Add(time.Duration(in.WaitTimeSeconds) * time.Second); ; {
		s.mu.Lock()
		found := slices.ContainsFunc(s.messages, func(m *message) bool { return reached(m.visible) })
		s.mu.Unlock()
		if found || reached(deadline) {
			return found
		}
		select {
		case <-ctx.Done():
			return false
		case <-time.After(200 * time.Millisecond):
		}
	}
}

func (s *Simulator) getQueueURL(in *sqs.GetQueueUrlInput) (*document, *Error) {
	if lo.FromPtr(in.QueueName) != QueueName {
		return nil, errorf("QueueDoesNotExist", "The specified queue does not exist.")
	}
	return &document{"QueueUrl": s.URL() + "/" + accountID + "/" + QueueName}, nil
}

func (s *Simulator) receiveMessage(in *sqs.ReceiveMessageInput) (*document, *Error) {
	received := []document{}
	for _, m := range s.messages {
		if reached(m.visible) && len(received) < max(1, int(in.MaxNumberOfMessages)) {
			m.visible = time.Now().Add(time.Duration(in.VisibilityTimeout) * time.Second)
			received = append(received, document{
				"MessageId": m.id, "ReceiptHandle": m.id, "Body": m.body, "MD5OfBody": fmt.Sprintf("%x", md5.Sum([]byte(m.body))), //nolint:gosec // As above.
			})
		}
	}
	return &document{"Messages": received}, nil
}

func (s *Simulator) deleteMessage(in *sqs.DeleteMessageInput) (*document, *Error) {
	s.messages = slices.DeleteFunc(s.messages, func(m *message) bool { return m.id == lo.FromPtr(in.ReceiptHandle) })
	return &document{}, nil
}
