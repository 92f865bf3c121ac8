package event

import "github.com/turnbook/turnbook/pkg/internal/plainjson"

// maxContextBytes keeps a context.added within what a request may hold, and so within what a stream can carry.
const maxContextBytes = 4 << 20

// Split returns events that add the same messages, of which none is larger than maxContextBytes unless one message or
// one call is. There is always at least one.
func (c ContextAdded) Split() ([]ContextAdded, error) {
	s := &contextSplitter{source: c.ForkedFrom}
	s.startEvent()
	for _, entry := range c.Messages {
		if err := s.add(entry); err != nil {
			return nil, err
		}
	}
	return s.events, nil
}

type contextSplitter struct {
	source ForkSource
	events []ContextAdded
	// bytes is the size of the last event.
	bytes int
}

func (s *contextSplitter) startEvent() {
	s.events = append(s.events, ContextAdded{Messages: []Entry{}, ForkedFrom: s.source})
	s.bytes = 0
}

func (s *contextSplitter) add(entry Entry) error {
	encoded, err := plainjson.Marshal(entry)
	if err != nil {
		return err
	}
	if len(encoded) > maxContextBytes && len(entry.Calls) > 1 {
		return s.addCallByCall(entry)
	}
	if s.bytes > 0 && s.bytes+len(encoded) > maxContextBytes {
		s.startEvent()
	}
	last := &s.events[len(s.events)-1]
	last.Messages = append(last.Messages, entry)
	s.bytes += len(encoded)
	return nil
}

// addCallByCall makes a message of each call, as if the model had asked for them one after another.
func (s *contextSplitter) addCallByCall(entry Entry) error {
	for _, call := range entry.Calls {
		entry.Calls = []EntryCall{call}
		if err := s.add(entry); err != nil {
			return err
		}
		entry.Content = []Part{}
	}
	return nil
}
