package cli

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/turnbook/turnbook/pkg/client"
)

var timeLayouts = []string{time.DateOnly, time.RFC3339}

// filterFlags has the flags that choose sessions.
type filterFlags struct {
	client.SessionFilter
	metadata []string
}

func (f *filterFlags) addFlags(command *cobra.Command) {
	set := command.Flags()
	set.StringVar(&f.User, "user", "", "only this end user's sessions")
	set.StringVar(&f.Agent, "agent", "", "only this agent's")
	set.StringVar((*string)(&f.Status), "status", "", "only those that are idle, running or waiting")
	set.TimeVar(&f.From, "from", time.Time{}, timeLayouts, "only those opened at this UTC date or time, or later")
	set.TimeVar(&f.To, "to", time.Time{}, timeLayouts, "only those opened before this")
	set.StringArrayVar(&f.metadata, "metadata", nil, "only those with this KEY=VALUE; may be repeated")
}

func (f *filterFlags) isSet() bool {
	return f.User+f.Agent+string(f.Status) != "" || !f.From.IsZero() || !f.To.IsZero() || f.metadata != nil
}

func (f *filterFlags) filter() (_ client.SessionFilter, err error) {
	f.Metadata, err = metadataPairs(f.metadata)
	return f.SessionFilter, err
}

func metadataPairs(written []string) (map[string]string, error) {
	pairs := map[string]string{}
	for _, pair := range written {
		key, value, hasValue := strings.Cut(pair, "=")
		if _, isRepeated := pairs[key]; !hasValue || isRepeated {
			return nil, usageError("--metadata %s: write KEY=VALUE, such as order=1042, and each key once", pair)
		}
		pairs[key] = value
	}
	return pairs, nil
}
