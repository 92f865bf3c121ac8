package provider

import (
	"encoding/json"
	"slices"
)

// Option is the part of an ACP config option that says what it may be set to.
type Option struct {
	ID, Type, Category string
	CurrentValue       any
	// Options holds values, or groups of them.
	Options []struct {
		Value   *string
		Options []struct{ Value string }
	}
}

// FindOption returns the first of an agent's options that matches, or a zero one.
func FindOption(options json.RawMessage, matches func(Option) bool) Option {
	var all []Option
	_ = json.Unmarshal(options, &all)
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i]
	}
	return Option{}
}

// Choices lists the option's values.
func (o Option) Choices() (choices []any) {
	if o.Type == "boolean" {
		return []any{false, true}
	}
	for _, choice := range o.Options {
		if choice.Value != nil {
			choices = append(choices, *choice.Value)
		}
		for _, grouped := range choice.Options {
			choices = append(choices, grouped.Value)
		}
	}
	return choices
}

// Takes reports whether a value is one of the option's.
func (o Option) Takes(value json.RawMessage) bool {
	var chosen any
	return json.Unmarshal(value, &chosen) == nil && slices.Contains(o.Choices(), chosen)
}
