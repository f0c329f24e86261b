use remit_policy::upstream::Protocol::OpenAi;

use super::named;

const MEDIA: &str = "multipart/form-data; boundary=edge";
const FILE: &str = "Content-Disposition: form-data; name=\"file\"; filename=\"a; b.wav\"\r\n\
    Content-Type: audio/wav\r\n\r\nRIFF\r\n\r\nname=\"model\"\r\n\r\nm2";

fn field(parameters: &str, value: &str) -> String {
    format!("Content-Disposition: form-data; {parameters}\r\n\r\n{value}")
}

fn form(parts: &[&str]) -> String {
    parts.iter().fold(String::new(), |all, part| all + "--edge\r\n" + part + "\r\n")
        + "--edge--\r\n"
}

fn sent(media: &str, body: &str) -> String {
    named(OpenAi, "POST /v1/audio/transcriptions", &[("content-type", media)], body)
}

#[test]
fn the_model_may_follow_the_file() {
    let model = field("name=\"model\"", "m1");
    assert_eq!(sent(MEDIA, &form(&[FILE, &model, &field("name=\"prompt\"", "a")])), "model m1");
    let svg = field("name=\"svg[model]\"", "m2");
    assert_eq!(sent(MEDIA, &form(&[&svg, &model])), "model m1; model m2");
    // As .NET and OkHttp write it.
    let other = "Content-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: binary\r\n";
    let body = form(&[&format!("{other}{}", field("name=model", "m1"))]);
    assert_eq!(sent("Multipart/Form-Data; boundary=\"edge\"", &body), "model m1");
}

#[test]
fn a_form_with_two_readings_is_refused() {
    let model = field("name=\"model\"", "m1");
    for second in [
        field("name=\"model\"", "m2"),
        field("name=\"Model\"", "m2"),
        field("name=\"model[]\"", "m2"),
        field("name=\"mod\\el\"", "m2"),
        field("name=\"%6dodel\"", "m2"),
        field("name=\" model\"", "m2"),
        field("name=\"x\"; name=\"model\"", "m2"),
        field("name=\"x\"; name*=utf-8''model", "m2"),
        field("filename=\"; name=model;\"; name=\"x\"", "m2"),
        field("name=\"x\"\r\n ; name=\"model\"", "m2"),
        field("name=\"x\"\nContent-Disposition: form-data; name=\"model\"", "m2"),
        field("name=\"x\"\r\nContent-Transfer-Encoding: base64", "bTI="),
        field("name=\"x\"\r\nContent-Type: multipart/mixed; boundary=in", ""),
        field("name=\"x\"", &format!("a\n--edge\n{}", field("name=\"model\"", "m2"))),
        field("name=\"api_base\"", "http://elsewhere.test"),
    ] {
        assert_eq!(sent(MEDIA, &form(&[&model, &second])), "invalid_request", "{second}");
    }
    let whole = form(&[&model]);
    let as_file = form(&[&field("name=\"model\"; filename=\"m\"", "m1")]);
    for body in [&form(&[FILE]), &as_file, &format!("x\r\n{whole}"), &whole.repeat(2), &whole[..60]]
    {
        assert_eq!(sent(MEDIA, body), "invalid_request", "{body}");
    }
    for media in
        ["multipart/form-data", &format!("{MEDIA}; boundary=b"), &format!("{MEDIA}; boundary*0=b")]
    {
        assert_eq!(sent(media, &whole), "invalid_request", "{media}");
    }
}
