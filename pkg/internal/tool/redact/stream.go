package redact

import (
	"regexp/syntax"
	"slices"
	"strings"

	"github.com/turnbook/turnbook/pkg/internal/config"
)

// Stream redacts a text that comes in pieces. It holds back whatever could still become part of a match, so what it
// gives out is always the start of what the whole text would give.
type Stream struct {
	// stages has one for each pattern, in order. It is nil if nothing can be given out early, because the hook must see
	// the whole text.
	stages []*stage
	given  strings.Builder
}

// NewStream starts a text.
func (f Filter) NewStream() *Stream {
	stream := &Stream{}
	if f.Hook {
		return stream
	}
	for _, pattern := range f.Patterns {
		stream.stages = append(stream.stages, &stage{Pattern: pattern, seen: make([]int, len(pattern.Program.Inst))})
	}
	return stream
}

// Write takes the next piece, and returns what can be given out now.
func (s *Stream) Write(piece string) string {
	if s.stages == nil {
		return ""
	}
	for _, stage := range s.stages {
		piece = stage.write(piece)
	}
	s.given.WriteString(piece)
	return piece
}

// Rest is what follows in the whole redacted text, after all that has been given out.
func (s *Stream) Rest(whole string) string {
	if rest, continues := strings.CutPrefix(whole, s.given.String()); continues {
		return rest
	}
	return ""
}

// stage applies one pattern. Package regexp cannot say whether a match may be under way, so this runs the pattern's
// program for that alone. It takes every assertion, such as \b, to hold, and so errs toward holding text back.
//
// A character that no possible match includes is a barrier. The text up to one can be redacted by itself.
type stage struct {
	config.Pattern
	// barrier is the last one given out. Assertions at the start of held look at it.
	barrier string
	held    []byte
	// live has the instructions that the matches under way have reached.
	live []uint32
	// seen has, for each instruction, the last step that reached it.
	seen []int
	step int
	// matchesEmpty means that the pattern may match between two characters, as \b does. It then has no barrier.
	matchesEmpty bool
}

func (s *stage) write(piece string) string {
	safe := 0
	barrier := s.barrier
	for _, r := range piece {
		s.held = append(s.held, string(r)...)
		if !s.advance(r) {
			safe = len(s.held)
			barrier = string(r)
		}
	}
	if safe == 0 {
		return ""
	}
	redacted := s.ReplaceAllLiteralString(s.barrier+string(s.held[:safe]), s.With)[len(s.barrier):]
	s.barrier = barrier
	s.held = slices.Delete(s.held, 0, safe)
	return redacted
}

// advance reports whether any match could include the next character.
func (s *stage) advance(r rune) bool {
	s.step++
	s.live = append(s.live, uint32(s.Program.Start))
	pending := s.live
	s.live = nil
	for len(pending) > 0 {
		at := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if s.seen[at] == s.step {
			continue
		}
		s.seen[at] = s.step
		switch instruction := &s.Program.Inst[at]; instruction.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			pending = append(pending, instruction.Out, instruction.Arg)
		case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
			pending = append(pending, instruction.Out)
		case syntax.InstMatch:
			s.matchesEmpty = s.matchesEmpty || s.step == 1
		case syntax.InstFail:
		default:
			if takes(instruction, r) {
				s.live = append(s.live, instruction.Out)
			}
		}
	}
	return len(s.live) > 0 || s.matchesEmpty
}

func takes(instruction *syntax.Inst, r rune) bool {
	switch instruction.Op {
	case syntax.InstRuneAny:
		return true
	case syntax.InstRuneAnyNotNL:
		return r != '\n'
	default:
		return instruction.MatchRune(r)
	}
}
