package agentsim

import (
	"encoding/json"
	"errors"
	"slices"
)

// managedModel is an Anthropic session's model: a name, or an object with the name and its settings.
type managedModel struct {
	ID     string        `json:"id"`
	Effort managedEffort `json:"effort"`
}

func (m *managedModel) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &m.ID) == nil {
		return nil
	}
	type fields managedModel
	if why := decodeStrictly(data, (*fields)(m)); why != nil {
		return errors.New(why.message)
	}
	if m.ID == "" {
		return errors.New("model.id is required")
	}
	return nil
}

// managedEffort is a level, bare or as the type of an object.
type managedEffort struct {
	Type string `json:"type"`
}

func (e *managedEffort) UnmarshalJSON(data []byte) error {
	type fields managedEffort
	readable := json.Unmarshal(data, &e.Type) == nil || decodeStrictly(data, (*fields)(e)) == nil
	if !readable || !slices.Contains([]string{"low", "medium", "high", "xhigh", "max"}, e.Type) {
		return errors.New("model.effort is not a level")
	}
	return nil
}
