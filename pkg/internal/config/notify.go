package config

import (
	"regexp"
	"slices"

	"github.com/turnbook/turnbook/pkg/internal/event"
	"github.com/turnbook/turnbook/pkg/internal/ids"
	"github.com/turnbook/turnbook/pkg/internal/secret"
)

// Target is where notifications go. It has one of a webhook's URL, a queue and a bus.
type Target struct {
	event.Subscription
	URL      string
	Secrets  []secret.Value
	QueueURL string
	// Bus is an EventBridge bus's name or ARN.
	Bus string
}

var (
	queueURL = regexp.MustCompile(`^https?://[^/@]+(/[^?#*]*)?/\d{12}/[A-Za-z0-9_-]{1,80}(\.fifo)?$`)
	busName  = regexp.MustCompile(`^(arn:aws[a-z-]*:events:[a-z0-9-]+:\d{12}:event-bus/)?[A-Za-z0-9._-]{1,256}$`)
)

func (c *Config) readTarget(name string, f field) {
	if err := ids.Check("the name", name); err != nil {
		f.fail("%s", err)
	}
	target := Target{Subscription: event.Subscription{Target: name}}
	addresses := 0
	address := func(known keys) func(field) {
		return func(f field) {
			addresses++
			f.object(known, names(known)...)
		}
	}
	f.object(keys{
		"tenants": c.restrict("target", name),
		"webhook": address(keys{
			"url":    func(f field) { target.URL = f.url() },
			"secret": func(f field) { target.Secrets = c.readSigningSecrets(f, ForNotify) },
		}),
		"sqs": address(keys{
			"queue_url": func(f field) { target.QueueURL = f.matching(queueURL, "an SQS queue's URL") },
		}),
		"eventbridge": address(keys{"bus": func(f field) { target.Bus = f.matching(busName, "an event bus's name or ARN") }}),
		"events": func(f field) {
			f.items(func(f field) { target.Events = append(target.Events, f.oneOf("event", event.NotificationTypes()...)) })
			if target.Events == nil {
				f.fail("no event is named; list some, or remove this key to get the default ones")
			}
		},
	})
	if addresses != 1 {
		f.fail(
			"a target needs one address; give it one of webhook: {url: ..., secret: ...}, " +
				"sqs: {queue_url: ...} or eventbridge: {bus: ...}",
		)
	}
	c.Notify[name] = target
}

// Subscriptions returns each of the named targets once, leaving out the names that are not declared.
func (c *Config) Subscriptions(targets ...string) (all []event.Subscription) {
	for _, name := range slices.Compact(slices.Sorted(slices.Values(targets))) {
		if target, declared := c.Notify[name]; declared {
			all = append(all, target.Subscription)
		}
	}
	return all
}
