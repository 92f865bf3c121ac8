package cases

import (
	"encoding/xml"
	"io"
)

type junitSuites struct {
	XMLName xml.Name      `xml:"testsuites"`
	Suites  []*junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	Name     string      `xml:"name,attr"`
	Tests    int         `xml:"tests,attr"`
	Failures int         `xml:"failures,attr"`
	Errors   int         `xml:"errors,attr"`
	Cases    []junitCase `xml:"testcase"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Seconds float64       `xml:"time,attr"`
	Failure *junitFailure `xml:"failure"`
}

type junitFailure struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

// WriteJUnit writes the results as JUnit's XML, with a suite for each file.
func WriteJUnit(out io.Writer, results []Result) error {
	var report junitSuites
	for i, result := range results {
		if i == 0 || result.File != results[i-1].File {
			report.Suites = append(report.Suites, &junitSuite{Name: result.File})
		}
		suite := report.Suites[len(report.Suites)-1]
		written := junitCase{Name: result.Name, Class: result.File, Seconds: float64(result.Took.Milliseconds()) / 1000}
		if result.Failures != nil {
			written.Failure = &junitFailure{result.Failures[0].Message, result.Failures.Error()}
			suite.Failures++
		}
		suite.Tests++
		suite.Cases = append(suite.Cases, written)
	}
	if _, err := io.WriteString(out, xml.Header); err != nil {
		return err
	}
	encoder := xml.NewEncoder(out)
	encoder.Indent("", "  ")
	return encoder.Encode(report)
}
