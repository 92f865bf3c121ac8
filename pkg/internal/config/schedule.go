package config

import (
	"cmp"
	"strings"
	"time"

	"github.com/turnbook/turnbook/pkg/internal/cron"
	"github.com/turnbook/turnbook/pkg/internal/ids"
)

// Schedule is a turn that is sent at set times.
type Schedule struct {
	Name  string
	Times cron.Times
	// Session is empty if each firing opens a session of its own.
	Agent, Input, Tenant, User, Session string
	IsBatch                             bool
}

// maxScheduleName leaves room for a time in the id of a firing's session.
const maxScheduleName = 64

// readSchedule needs the agents, as each tenant sees them.
func (c *Config) readSchedule(name string, f field) {
	if ids.Check("", name) != nil || len(name) > maxScheduleName {
		f.fail("this name will not do; use 1 to %d letters, digits or ._:@-", maxScheduleName)
	}
	schedule := Schedule{Name: name, Tenant: ids.DefaultTenant}
	var zone *time.Location
	f.object(keys{
		"cron":     func(f field) { f.text() },
		"timezone": func(f field) { zone = f.timezone() },
		"agent":    func(f field) { schedule.Agent = f.text() },
		"input":    func(f field) { schedule.Input = f.nonBlank() },
		"tenant":   func(f field) { schedule.Tenant = f.tenant(f.text()) },
		"user":     func(f field) { schedule.User = f.checked(ids.CheckUser) },
		"session":  func(f field) { schedule.Session = f.checked(func(id string) error { return ids.Check("session", id) }) },
		"priority": func(f field) { schedule.IsBatch = f.oneOf("priority", "interactive", "batch") == "batch" },
	}, "cron", "agent", "input")
	if expression, isGiven := f.key("cron"); isGiven {
		var err error
		schedule.Times, err = cron.Parse(expression.node.Value, cmp.Or(zone, time.UTC))
		if err != nil {
			expression.fail("%s", err)
		}
	}
	if agent, isGiven := f.key("agent"); isGiven {
		agent.oneOf("agent", c.For(schedule.Tenant).AgentNames()...)
	}
	if c.CheckUser(schedule.Tenant, schedule.User) != nil {
		f.fail("each user has a budget, so user is needed; add it")
	}
	c.Schedules[name] = schedule
}

func (f field) timezone() *time.Location {
	name := f.text()
	zone, err := time.LoadLocation(name)
	// Local would be one zone on a laptop and another on AWS.
	if err != nil || name == "Local" {
		f.fail("there is no time zone %q; use an IANA name, such as Europe/Berlin or UTC", name)
	}
	return zone
}

func (f field) nonBlank() string {
	text := f.text()
	if strings.TrimSpace(text) == "" && f.node.Content == nil {
		f.fail("this is empty; write some text")
	}
	return text
}

func (f field) checked(check func(string) error) string {
	text := f.text()
	if err := check(text); err != nil {
		f.fail("%s", err)
	}
	return text
}

// SchedulesOf lists a tenant's schedules by name.
func (c *Config) SchedulesOf(tenant string) (all []Schedule) {
	for _, name := range names(c.Schedules) {
		if schedule := c.Schedules[name]; schedule.Tenant == tenant {
			all = append(all, schedule)
		}
	}
	return all
}
